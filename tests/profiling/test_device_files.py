"""ETDumps, QueryPool reports and oneDNN logs."""

import contextlib
import csv
import io
import json
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from executorch.devtools.etdump.serialize import (
    deserialize_from_etdump_flatcc,
    serialize_to_etdump_flatcc,
)
from executorch.runtime import Runtime
from hypothesis import given
from hypothesis import strategies as st

from passlight.backends.registry import DEVICES
from passlight.errors import InputError
from passlight.profiling.etdumps import ETDumpProfile, KnownProgram
from passlight.readers import etdump, pte
from tests.support import models
from tests.support.runs import DATA, Saved, cli, command, line_of, refusal, rows

VULKAN = DATA / "vulkan" / "two_delegates.etdump"
PTE = VULKAN.with_suffix(".pte")
ONEDNN = DATA / "onednn" / "verbose_all.txt"
REPORTS = sorted(VULKAN.parent.glob("*.querypool.*"))


@pytest.fixture
def xnnpack_dump(small_run):
    program = Runtime.get().load_program(small_run.pte, enable_etdump=True, debug_buffer_size=10**6)
    for _ in range(3):
        program.load_method("forward").execute(models.IMAGE)
    program.write_etdump_result_to_file("small.etdump", "debug.bin")
    return Path("small.etdump")


def upstream_events(data, prefixed=True):
    blocks = deserialize_from_etdump_flatcc(data, prefixed).run_data
    return [[e.profile_event for e in block.events if e.profile_event] for block in blocks]


def assert_agrees(data, prefixed=True):
    ours, theirs = etdump.decode(data), upstream_events(data, prefixed)
    assert np.diff(ours.bounds).tolist() == list(map(len, theirs))
    names = [ours.names[index] for index in ours.name]
    columns = (ours.instruction, ours.from_delegate, ours.start, ours.end)
    assert list(zip(names, *(column.tolist() for column in columns), strict=True)) == [
        (
            e.name or e.delegate_debug_id_str or str(e.delegate_debug_id_int),
            e.instruction_id,
            not e.name,
            e.start_time,
            e.end_time,
        )
        for block in theirs
        for e in block
    ]


def test_the_reader_agrees_with_upstreams_decoder(xnnpack_dump):
    assert_agrees(VULKAN.read_bytes())
    assert_agrees(xnnpack_dump.read_bytes())
    # The same events as another writer lays them out, with numbers for delegate ids.
    dump = deserialize_from_etdump_flatcc(xnnpack_dump.read_bytes())
    for number, event in enumerate(e.profile_event for e in dump.run_data[-1].events):
        if event and event.delegate_debug_id_str:
            event.delegate_debug_id_str, event.delegate_debug_id_int = None, number
    assert_agrees(serialize_to_etdump_flatcc(dump), prefixed=False)


def test_vulkan_totals_are_the_files_own_sums():
    events = [event for block in upstream_events(VULKAN.read_bytes()) for event in block]
    expected = Counter()
    for event in events:
        if (event.delegate_debug_id_str or "").startswith("{"):
            expected[json.loads(event.delegate_debug_id_str)["kernel_name"]] += (
                event.end_time - event.start_time
            )
    table = rows("profile", VULKAN, "--pte", PTE)
    assert {row["name"]: row["total_ns"] for row in table if row["kind"] == "kernel"} == expected
    calls = [e for e in events if e.name in ("OPERATOR_CALL", "DELEGATE_CALL")]
    assert sum(row["total_ns"] for row in table) == sum(e.end_time - e.start_time for e in calls)
    ops = {row["name"]: row["op"] for row in table}
    assert ops["conv2d_clamp_float"] == "et_vk.conv_with_clamp.default"
    assert ops["nchw_to_image_texture3d_float_float"] is None
    assert ops["aten.erf.out"] == "aten.erf.out"


def test_ingested_shaders_lie_inside_their_host_event():
    from passlight_exporters.lines import parse_time

    run = Saved(cli("ingest", VULKAN, "--pte", PTE, PASSLIGHT_RUNTIME_SPANS="all").stdout.strip())
    shaders = run.spans(kind="kernel")
    assert len(shaders) == 5 * 8
    assert sum(s["duration_ns"] for s in shaders) == sum(
        t["total_ns"] for t in run.timings(kind="kernel")
    )
    for shader in shaders:
        (host,) = run.spans(
            name="ETVK_COMPUTE_GRAPH_EXECUTE", parent_span_id=shader["parent_span_id"]
        )
        slack = parse_time(host["time"]) - parse_time(shader["time"])
        assert shader["rebased"] and 0 <= slack <= host["duration_ns"] - shader["duration_ns"]
    assert run.spans(name="conv2d_clamp_float")[0]["tensors"][0]["sizes"] == [1, 3, 7, 9]


def test_the_tick_unit_scales_host_times_and_not_shaders():
    plain, scaled = (
        {r["name"]: r["total_ns"] for r in rows("profile", VULKAN, "--tick-unit", unit)}
        for unit in ("ns", "500MHz")
    )
    assert scaled["erf.out"] == 2 * plain["erf.out"]
    assert scaled["conv2d_clamp_float"] == plain["conv2d_clamp_float"]


def test_a_device_dump_gets_lines_from_the_compile_run(small_run, xnnpack_dump):
    line = line_of(models.Thinner, "self.stem(image)")
    by_map = rows("profile", xnnpack_dump, "--by", "line", "--map", small_run.folder)
    found = cli(
        "profile",
        xnnpack_dump,
        "--by",
        "line",
        "--pte",
        small_run.pte,
        "-f",
        "json",
        PASSLIGHT_DIR=small_run.folder.parent,
    )
    assert json.loads(found.stdout) == by_map and line in {row["model_line"] for row in by_map}
    assert "not recorded from this program" in refusal("profile", xnnpack_dump, "--pte", PTE)
    assert "no source map of this" in refusal(
        "profile", VULKAN, "--pte", PTE, "--map", small_run.folder
    )


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.name)
def test_querypool_totals_and_workgroups(path):
    table = rows("profile", path)
    assert sum(row["total_ns"] for row in table) == sum(
        map(int, re.findall(r"\}\s+(\d+)\s*$", path.read_text(), re.M))
    )
    (row,) = [row for row in table if row["name"] == "conv2d_clamp_float"]
    assert (row["global_workgroup"], row["local_workgroup"]) == ("{9, 7, 2}", "{64, 1, 1}")
    assert len(Saved(cli("ingest", path).stdout.strip()).spans(kind="kernel")) == 8


def resaved(text, delimiter):
    out = io.StringIO()
    reordered = (["note", *line.split("\t")[::-1]] for line in text.splitlines())
    csv.writer(out, delimiter=delimiter).writerows(reordered)
    return out.getvalue()


def in_logcat(text):
    prefix = "12-25 10:00:00.123  4242  4242 I ExecuTorch: "
    return "".join(f"{prefix}{line}\n{prefix}frame {{ok}} 16\n" for line in text.splitlines())


SAVED = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "Results:\n\n" + text.replace("\n", "\n\n"),
    "logcat": in_logcat,
    "coloured logcat": lambda text: re.sub("(?m)^.+", "\x1b[32m\\g<0>\x1b[0m", in_logcat(text)),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("path", [*REPORTS, ONEDNN], ids=lambda path: path.name)
def test_text_as_people_save_it_reads_the_same(path, how):
    Path("saved").write_bytes(SAVED[how](path.read_text()).encode())
    assert rows("profile", "saved") == rows("profile", path)


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("path", [path for path in REPORTS if path.suffix == ".tsv"])
def test_a_report_saved_by_a_spreadsheet_reads_the_same(path, delimiter):
    Path("saved").write_text(resaved(path.read_text(), delimiter))
    assert rows("profile", "saved") == rows("profile", path)


def test_a_report_redirected_by_powershell_reads_the_same():
    Path("saved").write_text(REPORTS[0].read_text(), "utf-16", newline="\r\n")
    assert rows("profile", "saved") == rows("profile", REPORTS[0])


def test_onednn_checks_and_timings():
    lines = ONEDNN.read_text().splitlines()
    run = Saved(cli("ingest", ONEDNN).stdout.strip())
    checks = run.events("check.failed")
    assert len(checks) == sum(":dispatch," in line or ":check," in line for line in lines)
    first = checks[0]
    assert (first["component"], first["code.line.number"]) == ("convolution", 181)
    assert first["reason"].startswith("unsupported feature for implementation: non-grouped")
    for api, kind in (("primitive", "kernel"), ("graph", "delegate")):
        times = [float(line.rpartition(",")[2]) for line in lines if f",{api},exec," in line]
        timings = run.events("op.timing", kind=kind)
        assert sum(t["calls"] for t in timings) == len(times)
        assert sum(t["total_ns"] for t in timings) == sum(round(ms * 1e6) for ms in times)


def test_a_onednn_message_keeps_its_commas():
    Path("log").write_text(
        "onednn_verbose,v1,1700000000000.5,graph,create:check,layout,a, b, c,x/y.cpp:7\n"
    )
    check = Saved(cli("ingest", "log").stdout.strip()).one("check.failed")
    assert (check["component"], check["reason"], check["code.file.path"]) == (
        "layout",
        "a, b, c",
        "x/y.cpp",
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (VULKAN.read_bytes()[:9000], "is cut"),
        (VULKAN.read_bytes()[:12] + b"\xff" * 40_000, "is corrupt"),
        (PTE.read_bytes(), "is a .pte program"),
        (b"hello\n", "is not an ETDump"),
        (b"x" * (2 << 20), "line of over"),
        (REPORTS[0].read_bytes()[:600], "cut short"),
        (b"onednn_verbose,v1,primitive,exec,cpu,reorder\n", "line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_message(data, cause):
    Path("file").write_bytes(data)
    assert cause in refusal("profile", "file")
    assert cause in refusal("ingest", "file")
    assert not Path("passlight-runs").exists()


def damaged(path):
    data = path.read_bytes()
    places = st.integers(0, len(data) - 1) | st.integers(0, 400)
    edits = st.lists(st.tuples(places, st.binary(min_size=1, max_size=4)), min_size=1, max_size=6)

    def apply(edits, keep):
        copy = bytearray(data)
        for at, new in edits:
            copy[at : at + len(new)] = new
        return bytes(copy[:keep])

    return st.builds(apply, edits, st.just(len(data)) | st.just(len(data)) | places)


@given(damaged(VULKAN))
def test_a_damaged_etdump_is_read_or_refused(data):
    with contextlib.suppress(InputError):
        dump = ETDumpProfile(etdump.decode(data), KnownProgram(DEVICES), 1)
        assert all(row.calls > 0 for each in dump.profiles for row in each.changed())


@given(damaged(PTE))
def test_a_damaged_pte_is_read_or_refused(data):
    with contextlib.suppress(InputError):
        assert sum(len(m.instructions) for m in pte.decode(data).methods.values()) < len(data)


@pytest.mark.parametrize(
    "words", [("profile", VULKAN, "--pte", PTE), ("ingest", ONEDNN), ("ops", PTE)]
)
def test_reading_files_imports_no_torch(words):
    done = command(sys.executable, "-X", "importtime", "-m", "passlight", *words)
    assert done.returncode == 0 and " passlight.cli" in done.stderr
    assert not re.search(r"\| +(torch|executorch)$", done.stderr, re.M)


def test_a_log_that_ends_inside_a_number_is_warned_of():
    log = (DATA / "onednn" / "verbose_all.txt").read_text()
    last_row = [row for row in log.splitlines() if ",exec," in row][-1]
    Path("cut.log").write_text(log[: log.rindex(last_row) + len(last_row) - 1])
    run = Saved(cli("ingest", "cut.log").stdout.strip())
    assert "cut short" in run.one("warning", code="cut_file")["reason"]
