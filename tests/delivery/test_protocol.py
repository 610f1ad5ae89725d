"""OTLP's rules for answers, the standard variables, and delivery under load."""

import json
import shutil
import time
from pathlib import Path

import pytest
import requests

from passlight.delivery.answers import of_http
from passlight.delivery.lanes import retry_wait
from passlight_exporters.lines import parse_time
from tests.delivery.test_delivery import PROTOCOLS, SMALL, saved_ids
from tests.support.collectors import Collector, attributes, dead_end
from tests.support.runs import DATA, cli, only_run, script

pytestmark = pytest.mark.slow

SAMPLE = DATA / "runs" / "v1" / "run"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_40000_steady_events_of_5_kb_all_arrive(protocol):
    source = """
        import time, passlight
        for number in range(40_000):
            passlight.event("tick", number=number, blob="x" * 5000)
            if number % 10 == 0:
                time.sleep(0.001)
    """
    with Collector(protocol) as collector:
        done = script(source, **collector.environment, PASSLIGHT_EXIT_TIMEOUT=20)
    assert "delivered" not in done.stderr and "no whole record" not in done.stderr
    assert len({log.time_unix_nano for log in collector.logs}) == 40_000
    assert sum(len(span.events) for span in collector.spans) == 40_000
    shutil.rmtree("passlight-runs")


def test_a_line_that_cannot_be_read_is_counted():
    source = """
        import passlight
        with open(passlight.instrument().folder / "events.jsonl", "a") as file:
            print("{ not a record", file=file)
        passlight.event("after")
    """
    with Collector() as collector:
        assert "1 line of" in script(source, **collector.environment).stderr
    assert len(collector.logs) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_batch_that_gets_500_is_not_retried_and_blocks_nothing(protocol):
    source = "import passlight\nfor number in range(3000): passlight.event('tick', number=number)"
    with Collector(protocol, lambda *asked: 500 if asked == ("logs", 1) else 200) as collector:
        done = script(source, **collector.environment)
    assert 3000 - 1024 <= len(collector.logs) < 3000
    assert f" {3000 - len(collector.logs)} records were not delivered" in done.stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_wait_that_a_collector_asks_for_is_kept(protocol):
    with Collector(protocol, lambda *asked: 429 if asked == ("traces", 1) else 200, wait=2) as it:
        cli("send", SAMPLE, **it.environment)
    first, second, *_ = (at for signal, at in it.arrivals if signal == "traces")
    assert second - first >= 2 and len(it.spans) == 99


def test_resource_exhausted_without_retry_info_is_final():
    with Collector("grpc", lambda *_: 429, wait=None) as collector:
        done = script("import passlight; passlight.event('x')", **collector.environment)
    assert collector.requests["logs"] == 1 and "RESOURCE_EXHAUSTED" in done.stderr


def test_a_web_page_is_no_delivery():
    with Collector(page=b"<html>Jaeger UI</html>") as collector:
        assert "text/html" in cli("send", SAMPLE, status=1, **collector.environment).stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("fault", [{"answer": lambda *_: 401}, {"reject": 2}], ids=["all", "part"])
def test_a_collectors_explanation_is_shown(protocol, fault):
    with Collector(protocol, **fault) as collector:
        said = cli("send", SAMPLE, status=1, **collector.environment).stderr
    assert ": as the test asked); once that is fixed" in said


def test_an_explanation_is_one_short_line_without_secrets():
    body = b"no tenant\r\n\x1b[2J" + b"x" * 175 + b" swordfish-swordfish " + b"y" * 5000
    header = {"OTEL_EXPORTER_OTLP_HEADERS": "key=swordfish-swordfish"}
    with Collector(answer=lambda *_: 401, page=body, page_type="text/plain") as collector:
        said = cli("send", SAMPLE, status=1, **collector.environment, **header).stderr
    assert "HTTP 401: no tenant" in said and len(said) < 600
    assert "sword" not in said and "\x1b" not in said


def test_waits_vary_and_never_undercut_what_was_asked():
    backoffs = {retry_wait(0, 1) for _ in range(100)}
    asked = {retry_wait(2, 1) for _ in range(100)}
    assert len(backoffs) == len(asked) == 100
    assert 0.8 <= min(backoffs) < 1 < max(backoffs) <= 1.2 and min(asked) >= 2


def test_the_list_of_exporters_is_obeyed():
    with dead_end("closed") as closed:
        zipkin = {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": closed["OTEL_EXPORTER_OTLP_ENDPOINT"]}
        assert "deliver" not in script(SMALL, **zipkin, OTEL_TRACES_EXPORTER="none").stderr
    with Collector() as collector:
        script(SMALL, **collector.environment, OTEL_TRACES_EXPORTER="console")
        assert (len(collector.spans), len(collector.logs)) == (0, 200)
        script(SMALL, **collector.environment, OTEL_TRACES_EXPORTER="console,otlp")
        assert len(collector.spans) == 3


def test_trace_state_instance_and_error_type_arrive():
    source = "import passlight\nwith passlight.span('step'):\n    {}['key']"
    parent = {"TRACEPARENT": f"00-{'a' * 32}-{'b' * 16}-01", "TRACESTATE": "vendor=1,other=2"}
    with Collector() as collector:
        script(source, **collector.environment, **parent)
        script(source, **collector.environment, **parent)
    assert {span.trace_state for span in collector.spans} == {"vendor=1,other=2"}
    assert {attributes(span)["error.type"] for span in collector.spans} == {"KeyError"}
    assert len({resource["service.instance.id"] for resource in collector.resources}) == 2


def test_the_http_credential_provider_is_used(tmp_path):
    Path("signer-1.dist-info").mkdir()
    Path("signer-1.dist-info/METADATA").write_text("Name: signer\nVersion: 1\n")
    entry = "[opentelemetry_otlp_credential_provider]\nsigned = signer:session\n"
    Path("signer-1.dist-info/entry_points.txt").write_text(entry)
    Path("signer.py").write_text(
        "import requests\ndef session():\n    made = requests.Session()\n"
        "    made.auth = ('user', 'word')\n    return made"
    )
    provider = {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "signed"}
    with Collector() as collector:
        script(SMALL, **collector.environment, **provider, PYTHONPATH=tmp_path)
    assert collector.span_ids() == saved_ids(only_run())
    assert {headers["authorization"] for headers in collector.headers} == {"Basic dXNlcjp3b3Jk"}


def busy_run(calls):
    """The sample, as if its method had been called this often."""
    lines = list(map(json.loads, (SAMPLE / "events.jsonl").read_text().splitlines()))
    last = [line for line in lines if line["event"] == "method.timing"][-1]
    durations = {"1000000": calls - 10, "30000000": 10}
    busy = last | {"calls": calls, "durations": durations, "total_ns": 10**6 * (calls + 290)}
    lines = [line for line in lines if line["event"] != "method.timing"]
    Path("run").mkdir()
    text = "".join(json.dumps(line) + "\n" for line in [*lines[:-1], busy, lines[-1]])
    Path("run/events.jsonl").write_text(text)
    return parse_time(lines[0]["time"]), parse_time(lines[-1]["time"])


@pytest.mark.parametrize("form", ["histogram", "exponential_histogram"])
def test_metrics_cost_what_the_records_do_and_bear_their_times(form):
    times, word = busy_run(10**11), "base2_exponential" if "exp" in form else "explicit"
    wanted = {
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": f"{word}_bucket_histogram"
    }
    with Collector() as collector:
        cli("send", "run", **collector.environment, **wanted)
    metrics = {metric.name: metric for metric in collector.metrics}
    (point,) = getattr(metrics["passlight.execute.duration"], form).data_points
    counts = point.positive.bucket_counts if "exp" in form else point.bucket_counts
    assert [count for count in counts if count] == [10**11 - 10, 10]
    assert (point.start_time_unix_nano, point.time_unix_nano) == times
    assert times[1] < time.time_ns() and point.sum == pytest.approx(1e8 + 0.29)


def test_no_span_has_more_documents_than_opensearch_takes():
    source = """
        import passlight
        check = passlight.Checker("many")
        for _ in range(2000):
            check(False, "code", "reason", value=1)
    """
    with Collector() as collector:
        script(source, **collector.environment)
    documents = [sum(2 + len(e.attributes) for e in span.events) for span in collector.spans]
    assert max(documents) < 10_000 < sum(documents)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_answer_over_4_mib_is_a_refusal_that_is_not_retried(protocol):
    with Collector(protocol, padding=5 << 20) as collector:
        done = cli("send", SAMPLE, status=1, **collector.environment)
    assert "its answer is larger than 4" in done.stdout + done.stderr
    assert len(collector.span_ids()) == len(set(collector.span_ids()))
    with Collector(protocol, padding=3 << 20) as collector:
        cli("send", SAMPLE, **collector.environment)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_warning_with_nothing_rejected_is_shown_and_fails_nothing(protocol):
    with Collector(protocol, padding=5) as collector:
        said = cli("send", SAMPLE, **collector.environment).stderr
    assert said.count(" warns: xxxxx") == 1 and "not delivered" not in said


@pytest.mark.parametrize("asked", ["3600", "9" * 400])
def test_a_long_wait_is_not_cut_short(asked):
    answer = requests.Response()
    answer.status_code, answer.headers["Retry-After"], answer._content = 429, asked, b""
    assert retry_wait(of_http(answer, None).retry_after, 0) >= 3600
