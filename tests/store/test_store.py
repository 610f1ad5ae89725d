"""Reading, counting and following a run folder."""

import json
from pathlib import Path

from passlight.events import Fallback
from passlight.store import following, records
from passlight.store.runs import Run
from tests.support.collectors import Collector
from tests.support.runs import DATA, cli

SAMPLE = DATA / "runs" / "v1" / "run"
LINES = (SAMPLE / "events.jsonl").read_text().splitlines(keepends=True)


def saved(lines):
    Path("run").mkdir(exist_ok=True)
    Path("run/events.jsonl").write_text("".join(lines))
    return Path("run")


def test_a_run_that_json_dumps_saved_again_is_counted_and_sent_whole():
    folder = saved(json.dumps(json.loads(line)) + "\n" for line in LINES)
    assert records.count_records(folder) == records.count_records(SAMPLE)
    with Collector() as collector:
        assert "Sent 99 spans" in cli("send", folder, **collector.environment).stdout
    assert len(collector.spans) == 99


def test_events_are_typed():
    reasons = {each.reason for each in Run(SAMPLE).events(Fallback)}
    assert reasons == {"stride is 2, must be 1", "no config for this op"}


def test_a_run_has_ended_once_its_root_has():
    assert not Run(SAMPLE).root.unfinished
    folder = saved(LINES[:-1])
    assert following.is_being_written(folder) is None and Run(folder).root.unfinished


def test_a_follower_waits_for_the_end_of_a_line():
    follower = following.Follower(saved([LINES[0], LINES[1][:20]]))
    assert len(follower.read(10, 1 << 20, last=False)) == 1
    assert follower.read(10, 1 << 20, last=False) is None
    saved(LINES[:2])
    assert [each.line for each in follower.read(10, 1 << 20, last=False)] == [json.loads(LINES[1])]
