"""The remedies for failures and wrong numbers that hold for any backend, the mildest first."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from executorch import exir
from executorch.exir import memory_planning
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from passlight.compat.executorch import BINDINGS, QUANTIZED_KERNELS
from passlight.compat.pytorch import has_decomposition, schema_of
from passlight.events import WarningCode
from passlight.experiments.changes import Change, stage_change
from passlight.experiments.kept_out import code_of, keep_out
from passlight.experiments.op_words import short_name
from passlight.experiments.python_source import op_source
from passlight.experiments.recipes import (
    EXPORT,
    LOWER,
    MODULE,
    PARTITIONER,
    TO_EXECUTORCH,
    Construction,
    Recipe,
    partitioners_in,
)
from passlight.experiments.remedies import Remedy, Situation
from passlight.experiments.runnables import flat, has_other_strides
from passlight.experiments.script_options import options_of
from passlight.experiments.symptoms import RUNTIME
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import line_of, origin_of
from passlight.graphs.snapshot import Row
from passlight.graphs.tensors import is_tensor

_MOST_OPS = 3
"""For how many of a piece's ops, counted from the last, a one-op remedy is proposed."""


def _configured(recipe: Recipe, words: str, stage: str, **fields: Any) -> Change | None:
    """Returns the change that sets a stage's config fields, or None if they have those values."""
    keyword = "config" if stage == TO_EXECUTORCH else "compile_config"
    kind = exir.ExecutorchBackendConfig if stage == TO_EXECUTORCH else exir.EdgeCompileConfig
    call = recipe.stage(stage)
    config = (call.keywords.get(keyword) if call else None) or kind()
    made = recipe.construction_of(config)
    if made is None or all(getattr(config, name, value) is value for name, value in fields.items()):
        return None
    changed = replace(made, keywords={**made.keywords, **fields})
    return stage_change(recipe, words, stage, {keyword: changed})


def _has_quantized_ops(situation: Situation) -> bool:
    return any(map(is_quantize_op, situation.op_names))


def _suspects(situation: Situation) -> list[Row]:
    return list(reversed(situation.ops))[:_MOST_OPS]


def _is_wrong(situation: Situation) -> bool:
    return situation.symptom is not None and situation.symptom.kind == "wrong"


def import_of_quantized_kernels() -> Change:
    """The change that registers the quantized kernels and their out variants."""
    return Change(
        "Import the quantized kernels before lowering, and link them on the device.",
        f"import {BINDINGS}\nimport {QUANTIZED_KERNELS}",
        replaces_hints=(ReasonCode.MISSING_QUANTIZED_OUT_VARIANT, WarningCode.MISSING_KERNEL),
    )


def fusion_of_quantized_ops(recipe: Recipe) -> Change | None:
    """The change that has `to_executorch` fuse quantized ops. None if the script does that."""
    words = "Have to_executorch fuse the quantized ops and fold their constants."
    change = _configured(recipe, words, TO_EXECUTORCH, do_quant_fusion_and_const_prop=True)
    if change is None or QUANTIZED_KERNELS in sys.modules:
        return change
    return change.followed_by(import_of_quantized_kernels())


def _quantized_kernels(situation: Situation) -> Iterator[Change]:
    """Imports the quantized kernels"""
    is_missing = QUANTIZED_KERNELS not in sys.modules and not _is_wrong(situation)
    if is_missing and _has_quantized_ops(situation):
        yield import_of_quantized_kernels()


def _quantized_fusion(situation: Situation) -> Iterator[Change | None]:
    """Sets `do_quant_fusion_and_const_prop`"""
    if _has_quantized_ops(situation) and not _is_wrong(situation):
        yield fusion_of_quantized_ops(situation.recipe)


def _option_off(situation: Situation) -> Iterator[Change]:
    """Turns off one option or pass that the script set"""
    for option in options_of(situation.recipe):
        keywords = {option.keyword: option.without}
        words = f"Do without {option.name}."
        yield stage_change(situation.recipe, words, option.stage.name, keywords)


def _exports(situation: Situation) -> list[Any]:
    methods = situation.recipe.methods.values()
    return [method.export for method in methods] if situation.can_export_again else []


def _eval_mode(situation: Situation) -> Iterator[Change]:
    """Calls `eval()` before export"""
    models = [call.model for call in _exports(situation)]
    own = [model for model in models if not isinstance(model, torch.fx.GraphModule)]
    if any(layer.training for model in own for layer in model.modules()):
        yield Change("Leave training mode before export.", "model.eval()", exports_again=True)


def _no_guards(situation: Situation) -> Iterator[Change]:
    """Gives the quantizer a model without the node that checks its inputs"""
    quantizing = situation.recipe.quantizing
    if quantizing is not None and quantizing.has_guards:
        words = (
            "exported.module() adds a node that checks the inputs, which some passes refuse. "
            "Leave it out of the model that goes to the quantizer."
        )
        yield stage_change(situation.recipe, words, MODULE, {"check_guards": False})


def _other_tracer(situation: Situation) -> Iterator[Change]:
    """Exports with `strict=True`, or without it"""
    if situation.ops and _is_wrong(situation):
        # The ops are wrong however they were traced, since the piece was traced anew.
        return
    for call in _exports(situation)[:1]:
        strict = not call.keywords.get("strict", False)
        words = f"Export with strict={strict}."
        yield stage_change(situation.recipe, words, EXPORT, {"strict": strict})


def _contiguous(situation: Situation) -> Iterator[Change]:
    """Makes the weights and the examples contiguous"""
    calls = _exports(situation)
    examples = [value for call in calls for value in flat(call.args) if is_tensor(value)]
    # `Module.to` changes the layout only of weights with four dimensions.
    weights = [weight for call in calls for weight in call.model.parameters() if weight.dim() == 4]
    if any(map(has_other_strides, [*examples, *weights])):
        yield Change(
            "Export with contiguous weights and examples, and pass contiguous inputs.",
            "import torch\n"
            "model = model.to(memory_format=torch.contiguous_format)\n"
            "example_inputs = tuple(x.contiguous() for x in example_inputs)",
            exports_again=True,
            replaces_hints=(ReasonCode.KERNEL_LAYOUT, ReasonCode.ODD_EXAMPLE),
        )


def _initial_state(situation: Situation) -> Iterator[Change | None]:
    """Saves the first values of the buffers that the model changes"""
    read = {node.target for row in situation.ops for node in row.inputs()}
    graphs = [method.graph for method in situation.recipe.methods.values() if method.graph]
    paths = [path for graph in graphs for name, path in graph.buffers.items() if name in read]
    last = situation.recipe.stages[-1]
    if paths and _is_wrong(situation) and not _has_quantized_ops(situation):
        names = sorted({path.rpartition(".")[2].lower() for path in paths})
        passes = [*getattr(last.keywords.get("config"), "passes", ())]
        passes.append(Construction(InitializedMutableBufferPass, (names,)))
        words = "Save the buffers' first values in the .pte."
        yield _configured(situation.recipe, words, TO_EXECUTORCH, passes=passes)


def _shared_state(situation: Situation) -> Iterator[Change | None]:
    """Has the methods share the buffers that they change"""
    graphs = [method.graph for method in situation.recipe.methods.values() if method.graph]
    if not _is_wrong(situation) or sum(bool(graph.buffers) for graph in graphs) < 2:
        return
    planner = situation.recipe.memory_planner
    made = situation.recipe.construction_of(planner or MemoryPlanningPass())
    if made is None or situation.recipe.shares_buffers:
        return
    # The planner makes its default algorithm anew, so that one need not be written out.
    keywords = {**made.keywords, "share_mutable_buffers": True}
    if _is_default_algorithm(keywords.get("memory_planning_algo")):
        del keywords["memory_planning_algo"]
    change = _configured(
        situation.recipe,
        "Have the methods share the buffers that they change.",
        TO_EXECUTORCH,
        memory_planning_pass=replace(made, keywords=keywords),
        emit_mutable_buffer_names=True,
    )
    yield change and replace(change, replaces_hints=(ReasonCode.UNSHARED_STATE,))


def _is_default_algorithm(algorithm: object) -> bool:
    default = memory_planning.MemoryPlanningAlgorithmSuite()
    return type(algorithm) is type(default) and vars(algorithm) == vars(default)


def _both_branches(situation: Situation) -> Iterator[Change]:
    """Replaces `torch.cond` with `torch.where`, which runs both branches"""
    rows = situation.ops or situation.rows
    if _exports(situation) and any(row.target is torch.ops.higher_order.cond for row in rows):
        yield Change(
            "Before export, replace torch.cond with torch.where. Both branches then always run.",
            "import torch\n"
            "from torch.utils._pytree import tree_map\n"
            "torch.cond = lambda test, if_true, if_false, operands=(): tree_map(\n"
            "    lambda a, b: torch.where(test, a, b), if_true(*operands), if_false(*operands))",
            exports_again=True,
        )


def _kept_out(situation: Situation, row: Row) -> Change | None:
    """Returns the change that keeps one node out of the delegate.

    Its wider forms keep out the node's line in every module, and then every node of its op.
    """
    name = origin_of(row.node) or short_name(row)
    module = line_of(row.node).module
    code = code_of(row.node)
    alike = (other.node for other in situation.rows if other.target is row.target)
    namesakes = [node for node in alike if origin_of(node) == name]
    choices: tuple[tuple[str, dict[str, str | None]], ...] = (
        (f"every {name}", {}),
        (f"the {name} of that line, in every layer,", {"code": code}),
        (f"that {name}", {"module": module}),
        (f"that {name}", {"module": module, "code": code}),
    )
    change = None
    fewest = len(namesakes) + 1
    for what, given in choices:
        wanted = {key: value for key, value in given.items() if value}
        count = sum(
            wanted.items() <= {"module": line_of(node).module, "code": code_of(node)}.items()
            for node in namesakes
        )
        if count >= fewest:
            continue
        fewest = count
        keywords = {"op": name, **wanted}
        narrower = situation.with_partitioners(
            f"Keep {what if count > 1 else f'that {name}'} out of the delegate.",
            lambda partitioner, keywords=keywords: Construction(keep_out, (partitioner,), keywords),  # type: ignore[misc]
        )
        change = narrower and replace(narrower, wider=change)
    return change


def _keep_out(situation: Situation) -> Iterator[Change | None]:
    """Keeps one node out of the delegate, with `keep_out`"""
    delegated = {lowered.origin for lowered in situation.lowered if lowered.backend}
    for row in _suspects(situation):
        if row.node.name in delegated or not situation.lowered:
            yield _kept_out(situation, row)


def _keep_several_out(situation: Situation) -> Iterator[Change | None]:
    """Keeps several kinds of op out of the delegate, where each goes wrong without the others"""
    stages = situation.recipe.stages
    has_partitioner = any(stage.keywords.get(PARTITIONER) for stage in stages)
    if not has_partitioner or not (others := situation.further_culprits()):
        return
    rows = [situation.ops[-1], *others]
    names = list(dict.fromkeys(origin_of(row.node) or short_name(row) for row in rows))

    def without_them(partitioner: Any) -> Any:
        for name in names:
            partitioner = Construction(keep_out, (partitioner,), {"op": name})
        return partitioner

    words = f"Keep every {' and '.join(names)} out of the delegate, since each goes wrong."
    yield situation.with_partitioners(words, without_them)


def _decompose(situation: Situation) -> Iterator[Change]:
    """Writes one op with other ops, by torch's own decomposition"""
    for op in dict.fromkeys(row.target for row in _suspects(situation)):
        if schema_of(op) is not None and has_decomposition(op):
            yield Change(
                f"Have torch write {op} with other ops, before lowering.",
                "import torch\nfrom torch._decomp import get_decompositions\n"
                f"exported = exported.run_decompositions(get_decompositions([{op_source(op)}]))",
            )


def folding_of_constants(situation: Situation) -> Change:
    """The change that works out before lowering all that depends on no input."""
    quantizing = {row.target for row in situation.rows if is_quantize_op(node_op(row.node))}
    lines = ["from executorch.exir.passes.constant_prop_pass import constant_prop_pass"]
    kept = ""
    if quantizing:
        lines.insert(0, "import torch")
        kept = f", custom_skip_targets={{{', '.join(sorted(map(op_source, quantizing)))}}}"
    lines.append(f"exported = constant_prop_pass(exported.run_decompositions({{}}){kept})")
    return Change("Fold what depends on no input, before lowering.", "\n".join(lines))


def _fold_constants(situation: Situation) -> Iterator[Change]:
    """Runs `constant_prop_pass` before lowering"""
    held = {
        name
        for method in situation.recipe.methods.values()
        if method.graph
        for name in method.graph.constants
    }
    if any(all(node.target in held for node in row.inputs()) for row in situation.ops):
        yield folding_of_constants(situation)


def _no_dim_order(situation: Situation) -> Iterator[Change | None]:
    """Sets `_skip_dim_order`"""
    lowered_ops = " ".join(lowered.op for lowered in situation.lowered)
    if "dim_order" in lowered_ops or (situation.symptom and "dim_order" in situation.symptom.words):
        words = "Lower without the ops that carry a dim order."
        yield _configured(
            situation.recipe, words, situation.recipe.stages[0].name, _skip_dim_order=True
        )


def _keep_view_copies(situation: Situation) -> Iterator[Change | None]:
    """Sets `remove_view_copy=False`"""
    if any("view_copy" in lowered.op and not lowered.backend for lowered in situation.lowered):
        words = "Have views copy their data."
        yield _configured(situation.recipe, words, TO_EXECUTORCH, remove_view_copy=False)


def _no_verifier(situation: Situation) -> Iterator[Change | None]:
    """Sets `_check_ir_validity=False`"""
    first = situation.recipe.stages[0].name
    if situation.symptom is not None and situation.symptom.stage == first:
        words = "Turn the verifier off."
        change = _configured(situation.recipe, words, first, _check_ir_validity=False)
        yield change and replace(change, replaces_hints=(ReasonCode.NOT_CORE_ATEN,))


def _no_memory_reuse(situation: Situation) -> Iterator[Change | None]:
    """Plans memory without reusing any"""
    if len(situation.ops) != 1 and situation.symptom and situation.symptom.stage == RUNTIME:
        suite = Construction(
            memory_planning.MemoryPlanningAlgorithmSuite, (), {"algo_list": [memory_planning.naive]}
        )
        plan = Construction(MemoryPlanningPass, (suite,))
        words = "Plan memory without reusing any, which takes more of it."
        yield _configured(situation.recipe, words, TO_EXECUTORCH, memory_planning_pass=plan)


def _no_delegate(situation: Situation) -> Iterator[Change]:
    """Lowers with no partitioner"""
    stage = situation.recipe.stage(LOWER)
    is_delegated = not situation.lowered or any(lowered.backend for lowered in situation.lowered)
    if stage and is_delegated and any(partitioners_in(stage.keywords.get(PARTITIONER))):
        words = "Delegate nothing. Portable kernels are far slower, so this is a stopgap."
        yield stage_change(situation.recipe, words, LOWER, {PARTITIONER: []})


FOLLOW_UPS = (
    Remedy("quantized_kernels", _quantized_kernels),
    Remedy("quantized_fusion", _quantized_fusion),
)
"""Remedies that are also tried on top of a change that only turned the problem into another."""
_MILDEST = (
    *FOLLOW_UPS,
    Remedy("option_off", _option_off),
    Remedy("eval_mode", _eval_mode),
    Remedy("no_guards", _no_guards),
    Remedy("initial_state", _initial_state),
    Remedy("shared_state", _shared_state),
    Remedy("keep_out", _keep_out),
)
_OTHERS = (
    Remedy("contiguous", _contiguous),
    Remedy("fold_constants", _fold_constants),
    Remedy("decompose", _decompose),
    Remedy("no_dim_order", _no_dim_order),
    Remedy("keep_view_copies", _keep_view_copies),
    Remedy("both_branches", _both_branches),
    Remedy("keep_several_out", _keep_several_out, is_last_resort=True),
    Remedy("no_verifier", _no_verifier, is_last_resort=True),
    Remedy("other_tracer", _other_tracer, is_last_resort=True),
    Remedy("no_memory_reuse", _no_memory_reuse, is_last_resort=True),
    Remedy("no_delegate", _no_delegate, is_last_resort=True),
)


def in_order(backends_remedies: Sequence[Remedy]) -> list[Remedy]:
    """All the remedies with those of the backends, in the order in which they are tried."""
    remedies = [*_MILDEST, *backends_remedies, *_OTHERS]
    return sorted(remedies, key=lambda remedy: remedy.is_last_resort)
