"""Comparisons that released versions recorded get a `subject` when their run is read."""

import json

import pytest

from passlight.events import NumericsCompared
from passlight.store.runs import Run

ENVELOPE = {
    "v": 1,
    "time": "2026-01-01T00:00:00.000000000Z",
    "level": "info",
    "event": "numerics.compared",
    "trace_id": "1" * 32,
    "span_id": "1" * 16,
}


@pytest.mark.parametrize(
    ("fields", "subject"),
    [
        ({"source": "pass", "name": "to_edge"}, "stage"),
        ({"source": "kernel", "name": "the .pte"}, "program"),
        ({"source": "input", "name": "call 2"}, "call"),
        ({"source": "input", "name": "the script's calls"}, "call"),
        ({"source": "quantization", "name": "convert_pt2e"}, "float"),
        ({"source": "quantization", "name": "quantize_", "inputs": "no input"}, "weights"),
        ({"source": "pass", "name": "call me a stage", "subject": "stage"}, "stage"),
    ],
)
def test_a_comparison_has_a_subject_once_it_is_read(tmp_path, fields, subject):
    line = ENVELOPE | {"verdict": "same"} | fields
    (tmp_path / "events.jsonl").write_text(json.dumps(line) + "\n")
    [compared] = Run(tmp_path).events(NumericsCompared)
    assert compared.subject == subject
