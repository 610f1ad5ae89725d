"""Real processes against loopback collectors that count what arrived."""

import json
import shlex
import sys
import time

import pytest

from tests.support.collectors import Collector, attributes, dead_end, wait_for
from tests.support.runs import DATA, cli, command, lacking, only_run, program, refusal, script
from tests.support.servers import Jaeger, OtelTui

pytestmark = pytest.mark.slow

PROTOCOLS = ["http/protobuf", "grpc"]
SMALL = """
    import passlight
    with passlight.span("outer"):
        for number in range(200):
            passlight.event("tick", number=number)
        with passlight.span("inner"):
            pass
"""
SMALL_RECORDS = 3 + 200


def saved_ids(run):
    return sorted(span["span_id"] for span in run.spans())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_burst_of_100000_spans_arrives_whole(protocol):
    source = """
        import passlight
        for number in range(100_000):
            with passlight.span("item"):
                if number % 10 == 0:
                    passlight.event("tenth")
    """
    with Collector(protocol) as collector:
        done = script(source, **collector.environment)
    assert done.returncode == 0 and "not delivered" not in done.stderr
    assert len(collector.spans) == len(set(collector.span_ids())) == 100_001
    assert len(collector.logs) == sum(len(span.events) for span in collector.spans) == 10_000


@pytest.mark.compat
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_429_and_503_then_recovery(protocol):
    with Collector(
        protocol, lambda _, number: {1: 429, 2: 503, 3: 503}.get(number, 200)
    ) as collector:
        done = script(SMALL, **collector.environment, PASSLIGHT_EXIT_TIMEOUT=30)
    assert collector.span_ids() == saved_ids(only_run())
    assert len(collector.logs) == 200 == max(len(span.events) for span in collector.spans)
    assert "delivered" not in done.stderr and "Warning" not in done.stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", ["closed", "silent"])
def test_down_then_send_gives_the_same_ids_and_times(kind, protocol):
    from passlight_exporters.lines import parse_time

    with dead_end(kind, protocol) as environment:
        done = script(SMALL, **environment, PASSLIGHT_EXIT_TIMEOUT=1)
        assert (
            "not delivered" in cli("send", status=1, **environment, PASSLIGHT_EXIT_TIMEOUT=1).stderr
        )
    (message,) = [line for line in done.stderr.splitlines() if "not delivered" in line]
    assert done.returncode == 0 and f" {SMALL_RECORDS} records were not delivered" in message

    with Collector(protocol) as collector:
        cli(*shlex.split(message.partition("with: passlight ")[2]), **collector.environment)
    sent = {(span.span_id.hex(), span.end_time_unix_nano) for span in collector.spans}
    assert sent == {(span["span_id"], parse_time(span["time"])) for span in only_run().spans()}
    assert len(collector.logs) == 200


def test_exit_waits_for_a_slow_collector_and_shows_progress():
    source = "import passlight\nfor _ in range(4000):\n    with passlight.span('item'): pass"
    with Collector(answer=lambda *_: time.sleep(1) or 200) as collector:
        done = script(source, **collector.environment, PASSLIGHT_EXIT_TIMEOUT=5)
    assert len(collector.spans) == 4001 and "delivering: " in done.stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_refusals_and_partial_rejections_are_counted(protocol):
    with Collector(protocol, lambda *_: 401) as collector:
        assert f"{SMALL_RECORDS} records were not" in script(SMALL, **collector.environment).stderr
    with Collector(protocol, reject=2) as collector:
        assert " 2 records were not delivered" in script(SMALL, **collector.environment).stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_traces_only_back_end_causes_no_noise(protocol):
    with Collector(protocol, lambda signal, _: 200 if signal == "traces" else 404) as collector:
        done = script(SMALL, **collector.environment, PASSLIGHT_EXPORT="otlp")
    assert done.stderr == "" and len(collector.spans) == 3


def test_huge_values_are_cut_and_sink_nothing():
    source = """
        import passlight
        with passlight.span("big", blob="x" * 6_000_000):
            for _ in range(60):
                passlight.event("wide", items=["é" * 8000] * 500)
    """
    with Collector("grpc") as collector:
        assert "not delivered" not in script(source, **collector.environment).stderr
    assert len(collector.logs) == sum(len(span.events) for span in collector.spans) == 60
    assert all(attributes(log)["passlight.cut"] for log in collector.logs)
    assert "…[cut 5991808 characters]" in only_run().spans(name="big")[0]["values"]["blob"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_standard_variables_apply_and_secrets_stay_secret(protocol):
    source = "import os, passlight\npasslight.event('oops', env=dict(os.environ))"
    with Collector(protocol) as collector:
        done = script(
            source,
            **collector.environment,
            OTEL_EXPORTER_OTLP_HEADERS="x-key=Bearer%20hunter2hunter2",
            OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
            OTEL_SERVICE_NAME="exporter-job",
            OTEL_RESOURCE_ATTRIBUTES="team=edge",
        )
    assert {headers["x-key"] for headers in collector.headers} == {"Bearer hunter2hunter2"}
    resource = collector.resources[0]
    assert (resource["service.name"], resource["team"]) == ("exporter-job", "edge")
    assert resource["torch.version"] and resource["executorch.version"]
    assert "hunter2" not in done.stderr + json.dumps(only_run().records)


def test_tls_settings_apply():
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    assert (
        command(
            program("openssl"), "req", "-x509", "-newkey", "rsa:2048", *files, *subject
        ).returncode
        == 0
    )
    with Collector(tls=("cert.pem", "key.pem")) as collector:
        assert (
            "TLS error" in script(SMALL, **collector.environment, PASSLIGHT_EXIT_TIMEOUT=2).stderr
        )
        script(SMALL, **collector.environment, OTEL_EXPORTER_OTLP_CERTIFICATE="cert.pem")
    assert len(collector.spans) == 3


@pytest.mark.compat
@pytest.mark.parametrize(
    ("variables", "spans", "logs"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, 0, 0),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, 0, 200),
        ({"TRACEPARENT": f"00-{'a' * 32}-{'b' * 16}-00"}, 0, 200),
        ({"OTEL_LOGS_EXPORTER": "none", "OTEL_ATTRIBUTE_COUNT_LIMIT": "1"}, 3, 0),
        ({"PASSLIGHT_EXPORT": "file"}, 0, 0),
    ],
)
def test_what_is_forwarded_never_changes_the_run_folder(variables, spans, logs):
    with Collector() as collector:
        done = script(SMALL, **collector.environment, **variables)
    assert (len(collector.spans), len(collector.logs)) == (spans, logs)
    assert len(only_run().spans()) + len(only_run().events("tick")) == SMALL_RECORDS
    assert "not delivered" not in done.stderr


def test_a_killed_scripts_run_is_still_delivered():
    source = "import os, passlight\nwith passlight.span('doomed'):\n    os.kill(os.getpid(), 9)"
    with Collector() as collector:
        assert script(source, **collector.environment).returncode == -9
        wait_for(lambda: len(collector.spans) == 2)
    assert {span.status.message for span in collector.spans} == {"unfinished"}


@pytest.mark.compat
def test_facts_and_metrics_of_a_real_run(small_run):
    with Collector() as collector:
        cli("send", small_run.folder, **collector.environment)
    events = [event for span in collector.spans for event in span.events]
    reasons = {attributes(e)["passlight.reason"] for e in events if e.name == "op.fallback"}
    assert reasons == {"stride is 2, must be 1", "XNNPACK has no layer_norm"}
    assert (
        len(events)
        == len(collector.logs)
        == len(small_run.records)
        - 2 * len(small_run.events("span.start"))
        - sum(span["kind"] in ("op", "delegate", "kernel") for span in small_run.spans())
    )
    metrics = {metric.name: metric for metric in collector.metrics}
    assert sum(point.as_int for point in metrics["passlight.fallbacks"].sum.data_points) == 2
    assert metrics["passlight.execute.duration"].histogram.data_points[0].count == 5
    assert {"passlight.ops", "passlight.pass.duration"} <= set(metrics)


def test_send_needs_a_collector(small_run):
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in refusal("send", small_run.folder)


def test_jaeger_has_every_span_of_a_traced_script():
    with Jaeger() as jaeger:
        path = DATA / "cases" / "runtime_missing_kernel.py"
        done = command(sys.executable, path, PASSLIGHT_VERBOSE="1", **jaeger.environment)
        run = only_run()
        spans = jaeger.spans(run.records[0]["trace_id"], len(run.spans()))
    assert "not delivered" not in done.stderr
    assert sorted(span["spanID"].zfill(16) for span in spans) == saved_ids(run)
    logs = json.dumps([span["logs"] for span in spans])
    assert "op.fallback" in logs and "XNNPACK has no sort" in logs
    red = {s["operationName"] for s in spans if any(t["key"] == "error" for t in s["tags"])}
    assert red == {"load_method", path.name}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_collectors_own_receiver_takes_all_three_signals(small_run, protocol):
    with OtelTui() as tui:
        endpoint = f"http://127.0.0.1:{tui.grpc if protocol == 'grpc' else tui.http}"
        cli(
            "send",
            small_run.folder,
            OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        )
        for words in (r"passlight .*\d", r"passlight\.fallbacks", r"ops\.counted"):
            assert tui.shows(words)
            tui.next_tab()


def test_the_otlp_file_is_whole_and_loads():
    if command(sys.executable, "-c", "import opentelemetry.exporter.otlp.json.file").returncode:
        lacking("the otlp-file extra")
    assert script(SMALL, PASSLIGHT_EXPORT="otlp-file").stderr == ""
    run = only_run()
    path = run.folder / "otlp-traces.jsonl"
    batches = [
        json.loads(line)["resourceSpans"][0]["scopeSpans"][0]
        for line in path.read_text().splitlines()
    ]
    assert sorted(span["spanId"] for batch in batches for span in batch["spans"]) == saved_ids(run)
    with OtelTui("--from-json-file", path.absolute()) as tui:
        assert tui.shows(r"passlight .*script\.py")
