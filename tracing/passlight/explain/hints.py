"""Remedies that are known to work, each for one reason code. A test follows every one.

These hold for any backend. A backend's own are declared with it, and come first.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from passlight.events import WarningCode
from passlight.events.codes import Code
from passlight.explain.kernel_libraries import (
    LLM_FLAGS,
    QUANTIZED_FLAGS,
    is_in_no_library,
    kernel_overloads,
)
from passlight.explain.reason_codes import ReasonCode


@dataclass(frozen=True)
class Problem:
    """A fallback, a failure or a warning, as far as choosing a hint goes."""

    code: Code
    """A `ReasonCode`, a backend's own reason code, or the code of a warning that has a hint."""
    backend: str | None = None
    op: str = ""
    origin: str | None = None
    """The torch function that the op came from."""
    dtype: str | None = None
    """The dtype that a check objected to."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The values that decided a check, by their expression in its source."""
    words: Mapping[str, str] = field(default_factory=dict)
    """What goes between the braces of its hint."""


@dataclass(frozen=True)
class Hint:
    """A remedy for the problems that have `code`, and for which `when` holds."""

    key: str
    """Its name in the tests."""
    text: str
    code: Code | None = None
    when: Callable[[Problem], bool] = lambda _: True


def hint_for_code(code: Code, text: str) -> Hint:
    """Declares a hint that goes with every problem of one code."""
    return Hint(code.value, text, code)


def first_hint(hints: Iterable[Hint], problem: Problem) -> str | None:
    """Returns the text of the first of these hints that suits the problem."""
    for hint in hints:
        if hint.code in (None, problem.code) and hint.when(problem):
            if problem.words:
                return hint.text.format_map(problem.words)
            return hint.text
    return None


def initialize_hint(buffers: Iterable[str]) -> str:
    """Says how to have the initial values of these mutated buffers saved in the `.pte`."""
    # The pass matches part of a placeholder's name, which is the buffer's path in lower case.
    names = sorted({name.rpartition(".")[2].lower() for name in buffers})
    return (
        f"Pass ExecutorchBackendConfig(passes=[InitializedMutableBufferPass({names})]) to "
        "to_executorch; the pass is in executorch.exir.passes.init_mutable_pass."
    )


def is_recurrent_layer(op: str) -> bool:
    """Says whether the op runs a whole sequence, and not one cell's step."""
    return op.startswith(("aten.lstm", "aten.gru", "aten.rnn")) and "_cell" not in op


_RUNTIME = "executorch.extension.pybindings.portable_lib"
_QUANTIZED_KERNELS = "executorch.kernels.quantized"
_FUSE = (
    "Pass ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True) to to_executorch. An "
    "embedding then stays quantized, and any other weight is stored as float."
)
_NO_KERNEL = (
    "ExecuTorch has no kernel for this op, so no setting will make it run. Write it with "
    "other ops, unless a backend or a kernel of your own takes it."
)
_LLM_KERNELS = "executorch.extension.llm.custom_ops.custom_ops"


def _is_in_quantized_library(problem: Problem) -> bool:
    namespace, _, name = problem.op.partition(".")
    if namespace != "quantized_decomposed":
        return False
    return kernel_overloads(f"{namespace}::{name.partition('.')[0]}") != []


HINTS = (
    hint_for_code(ReasonCode.TRAINING_MODE, "Call model.eval() before export."),
    hint_for_code(
        ReasonCode.TRAINING_QUANTIZED,
        "Call model.eval() before the first export. After QAT, call "
        "torchao.quantization.pt2e.move_exported_model_to_eval on the converted model instead.",
    ),
    hint_for_code(
        ReasonCode.TRAINING_ARGUMENT,
        "eval() does not reach this call. Pass it training=self.training, or a dropout of 0.",
    ),
    hint_for_code(
        ReasonCode.META_TENSOR,
        "Load the weights before export, with load_state_dict(weights, assign=True). A tensor "
        "that is not among them must be made again on the CPU.",
    ),
    hint_for_code(ReasonCode.OTHER_DEVICE, "Move the model and its examples with .cpu()."),
    hint_for_code(
        ReasonCode.EAGER_QUANTIZED,
        "Export the float model, and quantize that with prepare_pt2e and convert_pt2e.",
    ),
    hint_for_code(
        ReasonCode.QUANTIZED_EXAMPLE,
        "Export with a float example. A model from convert_pt2e quantizes its inputs itself.",
    ),
    hint_for_code(
        ReasonCode.PLAIN_ATTRIBUTE,
        "Register the tensor with register_buffer, and change it only through that attribute.",
    ),
    hint_for_code(
        ReasonCode.ALIASED_BUFFER, "Read and change it only as self.{name}, in its own module."
    ),
    hint_for_code(
        ReasonCode.OPAQUE_OUTPUT,
        "Export a wrapper module that returns only tensors, or tuples and dicts of them.",
    ),
    hint_for_code(ReasonCode.CACHE_OUTPUT, "Set model.config.use_cache = False before export."),
    hint_for_code(ReasonCode.ODD_EXAMPLE, "Call .contiguous() on the example before export."),
    hint_for_code(
        ReasonCode.CHANGED_INPUT,
        "Unless that is meant, use inplace=False there, or .clone() the input first.",
    ),
    hint_for_code(
        ReasonCode.KEYWORD_ORDER,
        "Pass the inputs in the program's order, or export with the dict in forward's order.",
    ),
    hint_for_code(
        ReasonCode.STALE_FILE, "Write or copy the new program there before it is loaded."
    ),
    hint_for_code(ReasonCode.NO_KERNEL, _NO_KERNEL),
    Hint(
        "unfused_without_kernels",
        f"{_FUSE} Import {_QUANTIZED_KERNELS} first.",
        ReasonCode.UNFUSED_WEIGHT,
        when=lambda _: _QUANTIZED_KERNELS not in sys.modules,
    ),
    hint_for_code(ReasonCode.UNFUSED_WEIGHT, _FUSE),
    hint_for_code(
        ReasonCode.TORCHAO_ACTIVATION,
        "These ops have no kernels. Lower with a partitioner that takes this quantized layer, or "
        "leave the layer out of quantize_.",
    ),
    Hint(
        "quantized_out_variants",
        "Lower to a backend that takes these ops, or register their out variants: import "
        f"{_QUANTIZED_KERNELS}.",
        ReasonCode.MISSING_QUANTIZED_OUT_VARIANT,
        when=lambda _: _RUNTIME in sys.modules and _QUANTIZED_KERNELS not in sys.modules,
    ),
    hint_for_code(ReasonCode.ALPHA, "Multiply first: a + b * alpha."),
    hint_for_code(ReasonCode.LITERAL, "Write {literal}.0 in place of {literal}."),
    hint_for_code(
        ReasonCode.FOLD_EXPORTED,
        "This depends on no input. Fold it before lowering: exported = constant_prop_pass("
        "exported.run_decompositions({{}}){kept}), from executorch.exir.passes.constant_prop_pass.",
    ),
    hint_for_code(
        ReasonCode.FOLD_WEIGHT,
        "Its weight is worked out in every call, from no input. Fold that before lowering: "
        "exported = constant_prop_pass(exported.run_decompositions({{}}){kept}), from "
        "executorch.exir.passes.constant_prop_pass.",
    ),
    hint_for_code(
        ReasonCode.FOLD_LOWERED,
        "This depends on no input. Fold it before to_executorch: constant_prop_pass("
        "lowered.exported_program()), from executorch.exir.passes.constant_prop_pass.",
    ),
    hint_for_code(
        ReasonCode.CONFIGS, "Add this op's config to `configs`, or leave that argument out."
    ),
    hint_for_code(
        ReasonCode.BLOCKLIST, "Take this op off the partitioner's list of things to skip."
    ),
    hint_for_code(ReasonCode.ALLOWLIST, "Add this op to the partitioner's allowlist."),
    Hint(
        "missing_quantized_out_variant",
        "Lower to a backend that takes these ops, or register their out variants: import "
        f"{_RUNTIME}, then {_QUANTIZED_KERNELS}.",
        ReasonCode.MISSING_QUANTIZED_OUT_VARIANT,
        when=lambda _: _QUANTIZED_KERNELS not in sys.modules,
    ),
    hint_for_code(
        ReasonCode.MISSING_OUT_VARIANT,
        "Define an `.out` overload of the op with torch.library, and register a kernel for it in "
        "the runtime. Or else delegate the op, or write it with other ops.",
    ),
    hint_for_code(
        ReasonCode.NOT_CORE_ATEN,
        "If a kernel or a backend runs it, let it through with "
        "EdgeCompileConfig(_core_aten_ops_exception_list=[...]).",
    ),
    hint_for_code(
        ReasonCode.DATA_DEPENDENT,
        "Python cannot branch on a tensor's values in export: use torch.where or torch.cond.",
    ),
    hint_for_code(
        ReasonCode.UNBOUNDED_SIZE,
        "Bound the size where it is made, as in torch._check(size <= 1000).",
    ),
    hint_for_code(
        ReasonCode.UNKNOWN_SIZE,
        "State the size's limit before it is used, as in torch._check(size <= x.shape[0]).",
    ),
    hint_for_code(
        ReasonCode.PLAIN_NUMBER,
        "Keep the size symbolic there: x.shape[0] in place of len(x), and no int(). In place of "
        "max or min, put it in a tensor and clamp that.",
    ),
    hint_for_code(
        ReasonCode.WHILE_LOOP,
        "ExecuTorch has no while_loop. Take a fixed number of steps, each under torch.where, or "
        "export one step and loop in the app.",
    ),
    Hint(
        "recurrent_size",
        "A recurrent layer is unrolled for the example's length. Export one step, with its state "
        "as inputs and outputs, and loop in the app.",
        ReasonCode.SIZE_FIXED,
        when=lambda problem: is_recurrent_layer(problem.op),
    ),
    hint_for_code(
        ReasonCode.FIXED_BY_LOWERING,
        "Lowering this op fixes the size. Write it with other ops: in place of chunk or split, "
        "which recurrent cells use too, take slices such as x[:, :8].",
    ),
    hint_for_code(
        ReasonCode.SIZE_FIXED,
        "Keep the size symbolic there: no int(), len() or Python loop over it, and no tensor of a "
        "fixed size beside it.",
    ),
    hint_for_code(
        ReasonCode.EXAMPLE_OF_ONE, "Export with an example whose size there is at least 2."
    ),
    hint_for_code(ReasonCode.SIZE_CONSTRAINED, "Change that line, or export with {fixes}"),
    hint_for_code(
        ReasonCode.BROKEN_GUARD, "Pass inputs for which that holds, or export with more room."
    ),
    hint_for_code(
        ReasonCode.UNROLLED,
        "Export one step, with its state as inputs and outputs, and loop in the app.",
    ),
    hint_for_code(
        ReasonCode.LARGE_BOUND,
        "Memory is planned for the largest size: export with a smaller `max`.",
    ),
    hint_for_code(
        ReasonCode.TOO_MANY_DIMENSIONS,
        "Use at most {most} dimensions there, by merging some or in two steps.",
    ),
    Hint(
        "convolution_bound",
        "PyTorch adds that bound as it picks a kernel for this computer. Export and lower inside "
        "`with torch.backends.mkldnn.flags(enabled=False), "
        "torch.backends.nnpack.flags(enabled=False):`.",
        ReasonCode.BOUND_SHRUNK,
        when=lambda problem: problem.op.startswith("aten.conv"),
    ),
    hint_for_code(
        ReasonCode.BOUND_SHRUNK,
        "Raising `max` changes nothing. Rewrite the code that limits the size, or stay within "
        "the new bound.",
    ),
    hint_for_code(
        ReasonCode.SMALL_BUFFER,
        "Give {buffer} room for {high}, or keep every index into it below {room}.",
    ),
    hint_for_code(
        ReasonCode.LITERAL_MADE_FLOAT,
        "The quantizer makes floats of plain numbers. Write torch.full((), {literal}) in place "
        "of {literal}, or turn that off: quantizer.transform_for_annotation = lambda model: model",
    ),
    hint_for_code(
        WarningCode.NOT_CALIBRATED,
        "Call the prepared model on some real inputs before convert_pt2e.",
    ),
    hint_for_code(
        ReasonCode.FLOAT_LOWERED,
        "Export the model that convert_pt2e returns, and lower that program.",
    ),
    hint_for_code(
        ReasonCode.NOTHING_ANNOTATED,
        "Give the quantizer a config, as with set_global, that covers some op of the model, and "
        "no filter that refuses them all.",
    ),
    hint_for_code(ReasonCode.MISSING_DATA, "Pass the .ptd file to load_program as data_path."),
    hint_for_code(
        ReasonCode.IN_A_DELEGATE,
        "With PASSLIGHT_VERBOSE=1,numerics, the delegate is searched for the op.",
    ),
    hint_for_code(
        ReasonCode.KERNEL_DIM_ORDER,
        "Portable kernels take contiguous and channels-last tensors only. Keep the weights "
        "contiguous, and call .contiguous() on this op's input.",
    ),
    Hint(
        "fft_dimension",
        "Transform along the last dimension: call .movedim(dim, -1).contiguous() on the input, "
        "and move the result's dimension back. Only rfft and irfft have kernels, and fft has none.",
        ReasonCode.RESULT_DIM_ORDER,
        when=lambda problem: problem.op.startswith("aten._fft_"),
    ),
    hint_for_code(
        ReasonCode.STATIC_SHAPE,
        "Pass that shape, or export with dynamic_shapes and a torch.export.Dim for each free size.",
    ),
    hint_for_code(ReasonCode.UPPER_BOUND, "Export with a larger `max` in its torch.export.Dim."),
    hint_for_code(
        ReasonCode.LOWER_BOUND, "Pad the input, or export with a smaller `min` in its Dim."
    ),
    hint_for_code(ReasonCode.DERIVED_SIZE, "Pad or crop the input to a size of that form."),
    hint_for_code(
        ReasonCode.SIZES_DISAGREE, "Pass sizes that agree, or export with a Dim for each."
    ),
    hint_for_code(ReasonCode.LAYOUT_CONTIGUOUS, "Call .contiguous() on the input."),
    hint_for_code(
        ReasonCode.LAYOUT_CHANNELS_LAST,
        "Call .contiguous(memory_format=torch.channels_last) on the input.",
    ),
    hint_for_code(
        ReasonCode.KERNEL_LAYOUT,
        "Call .contiguous() on this op's input, or export with contiguous examples.",
    ),
    hint_for_code(
        ReasonCode.UNSHARED_STATE,
        "Give ExecutorchBackendConfig emit_mutable_buffer_names=True and a "
        "MemoryPlanningPass(share_mutable_buffers=True), and load with Runtime.get().load_program: "
        "the _load_for_executorch bindings give each method its own copy.",
    ),
    hint_for_code(
        ReasonCode.INPUT_DTYPE,
        "Convert the input with .to(dtype), or export with an example of the dtype you pass.",
    ),
    Hint(
        "quantized_kernels",
        "To register its kernel, import executorch.kernels.quantized after the runtime. On "
        f"a device, build with {QUANTIZED_FLAGS}.",
        WarningCode.MISSING_KERNEL,
        when=lambda problem: (
            _is_in_quantized_library(problem) and _QUANTIZED_KERNELS not in sys.modules
        ),
    ),
    Hint(
        "llm_kernels",
        "To register its kernel, import executorch.extension.llm.custom_ops.custom_ops. On "
        f"a device, build with {LLM_FLAGS}.",
        WarningCode.MISSING_KERNEL,
        when=lambda problem: problem.op.startswith("llama.") and _LLM_KERNELS not in sys.modules,
    ),
    Hint(
        "kernel_in_no_library",
        _NO_KERNEL,
        WarningCode.MISSING_KERNEL,
        when=lambda problem: is_in_no_library(problem.op),
    ),
    hint_for_code(
        WarningCode.MISSING_KERNEL,
        "Delegate or rewrite the op, or build a runtime that registers a kernel for it. A "
        "selective build needs it in EXECUTORCH_SELECT_OPS_LIST.",
    ),
)
