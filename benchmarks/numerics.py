"""What `numerics` costs on a right model, and what it takes to find a fault in a large delegate."""

import functools
import sys
from collections.abc import Iterator

from benchmarks.measure import (
    ROOT,
    WORKLOADS,
    limit,
    newest_run,
    python,
    ratio,
    records,
    run,
    time_sliced,
)

# XNNPACK's serializer gives one of ResNet-50's sixteen sums the same input twice.
_PLANTED = """
import time, passlight
from executorch.backends.xnnpack.operators import node_visitor
from survey import models
visitor = node_visitor._node_visitor_dict["aten.add.Tensor"]
define = visitor.define_node
def define_node(self, node, graph, *rest):
    define(self, node, graph, *rest)
    if "stages.2.layers.3" in str(node.meta["nn_module_stack"]):
        graph.xnodes[-1].xnode_union.input2_id = graph.xnodes[-1].xnode_union.input1_id
visitor.define_node = define_node
model, inputs = models.resnet50()
began = time.perf_counter()
with passlight.trace("1,numerics"):
    models.compiled(model, inputs)
print(time.perf_counter() - began)
"""
_MINILM_WEIGHTS_MB = 87


def _minilm(verbose: str, number: int):
    return run(
        sys.executable,
        WORKLOADS / "minilm.py",
        cwd=f"{verbose}/{number}",
        PASSLIGHT_VERBOSE=verbose,
    )


def numerics(rounds: int) -> Iterator[str]:
    """The table's rows on `numerics`. CPU times include the processes that it forks."""
    jobs = [functools.partial(_minilm, verbose) for verbose in ("0", "1,numerics")]
    plain, checked = time_sliced(rounds, *jobs)
    if any(record["event"] == "mismatch" for record in records(newest_run("1,numerics/0"))):
        raise AssertionError("MiniLM has a mismatch")
    cpu = [[each.cpu for each in results] for results in (plain, checked)]
    yield ratio("MiniLM under `1,numerics`: CPU time", *cpu, "s", 1.2)
    more = [ours.peak_mb - theirs.peak_mb for theirs, ours in zip(plain, checked, strict=True)]
    yield limit(
        "The same: peak memory added; the target is its weights", more, "MB", _MINILM_WEIGHTS_MB
    )

    whole = python(_PLANTED, cwd="planted", PYTHONPATH=ROOT).said
    saved = records(newest_run("planted"))
    (found,) = (record for record in saved if record["event"] == "mismatch")
    if "stages.2.layers.3" not in found["module"]:
        raise AssertionError(f"the wrong op was blamed: {found}")
    stages = [
        r for r in saved if r["event"] == "span.end" and r["parent_span_id"] == saved[0]["span_id"]
    ]
    compiling = sum(stage["duration_ns"] - stage.get("own_ns", 0) for stage in stages) / 1e9
    name = "Finding a fault in ResNet-50's delegate, against compiling it"
    yield ratio(name, [compiling], [whole - compiling], "s", 3)
