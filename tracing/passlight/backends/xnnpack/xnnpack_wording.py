"""Declares how XNNPACK words its refusals, and the hints for them."""

import sys

from passlight.events import WarningCode
from passlight.events.codes import Code
from passlight.explain.hints import Hint, hint_for_code
from passlight.explain.reason_codes import ReasonCode
from passlight.explain.refusals import KnownMessage, Wording


class XnnpackReason(Code):
    """The reason codes that only XNNPACK's partitioner gives."""

    PRECISIONS = "precisions", "The op's precision is not among `config_precisions`"
    KEEPDIM = "keepdim", "A reduction does not have `keepdim=True`"
    MEAN_DIMS = "mean_dims", "A mean is not over the last two dimensions of a 4-D tensor"
    UNSQUEEZE = "unsqueeze", "An unsqueeze is not on the last dimension"
    SOFTMAX_DIM = "softmax_dim", "A softmax is not over the last dimension"
    COUNT_INCLUDE_PAD = "count_include_pad", "An average pool counts its padding"
    POWER = "power", "A power has an exponent other than 2"


def _all_configs() -> list[str]:
    configs = sys.modules["executorch.backends.xnnpack.partition.config"].ALL_PARTITIONER_CONFIGS
    return [config.target_name for config in configs]


def _rewrite(key: str, code: Code, text: str, *origins: str) -> Hint:
    """Declares a hint that applies only if the op came from one of the functions in `origins`."""
    return Hint(key, text, code, when=lambda problem: problem.origin in origins)


WORDING = Wording(
    (
        KnownMessage("not enabled precision types", XnnpackReason.PRECISIONS, "excluded"),
        KnownMessage("weight to be a static param", ReasonCode.STATIC_WEIGHT),
        KnownMessage("only supports keepdim=True", XnnpackReason.KEEPDIM),
        KnownMessage("only supports averaging 4D", XnnpackReason.MEAN_DIMS),
        KnownMessage("only supported on the trailing dimension", XnnpackReason.UNSQUEEZE),
        KnownMessage("dim must be the last dim", XnnpackReason.SOFTMAX_DIM),
        KnownMessage("zero-padding in the averaging", XnnpackReason.COUNT_INCLUDE_PAD),
        KnownMessage("only support (int powers|power == 2)", XnnpackReason.POWER),
    ),
    title="XNNPACK",
    all_configs=_all_configs,
)

HINTS = (
    Hint(
        "bfloat16",
        "Pass enable_bf16=True to XnnpackPartitioner, or convert the model with .float().",
        when=lambda problem: problem.dtype == "bfloat16",
    ),
    Hint(
        "float64",
        "Convert the model and its inputs with .float().",
        when=lambda problem: problem.dtype == "float64",
    ),
    Hint(
        "static_weight",
        "Give the parameter itself as the weight: F.linear(x, w) in place of x @ w.t().",
        ReasonCode.STATIC_WEIGHT,
        when=lambda problem: (
            problem.op.startswith(("aten.mm.", "aten.addmm.")) and problem.origin != "linear"
        ),
    ),
    _rewrite(
        "attention",
        ReasonCode.UNSUPPORTED_OP,
        "XNNPACK takes attention written with torch.bmm and softmax on 3-D tensors.",
        "scaled_dot_product_attention",
    ),
    _rewrite(
        "layer_norm",
        ReasonCode.UNSUPPORTED_OP,
        "layer_norm is not supported whole, but XNNPACK can run it as separate ops. Write it out: "
        "reshape to (-1, 1, 1, n), and take each mean with mean((2, 3), True).",
        "layer_norm",
    ),
    _rewrite(
        "split", ReasonCode.UNSUPPORTED_OP, "Take each part as a slice: x[:, :4].", "split", "chunk"
    ),
    _rewrite("squeeze", ReasonCode.UNSUPPORTED_OP, "Use reshape in place of squeeze.", "squeeze"),
    _rewrite(
        "unsqueeze",
        XnnpackReason.UNSQUEEZE,
        "Use reshape, with -1 for a dynamic size.",
        "unsqueeze",
        "__getitem__",
    ),
    _rewrite(
        "dynamic_view",
        ReasonCode.DYNAMIC_SIZE,
        "If the new shape has only one dynamic size, write -1 for that size.",
        "view",
        "reshape",
    ),
    _rewrite(
        "mean_dims",
        XnnpackReason.MEAN_DIMS,
        "Reshape to (-1, 1, 1, n) for a mean of the last n values, and take mean((2, 3), True).",
        "mean",
    ),
    hint_for_code(
        ReasonCode.SHARED_WEIGHT,
        "A .ptd file holds equal weights once. Before lowering, set node.meta['custom'] = "
        "{'delegate_constant_tag': 'weights'} on exported.graph's placeholders; then pass "
        "ExecutorchBackendConfig(external_constants=lambda _: 'weights') to to_executorch.",
    ),
    Hint(
        "weight_only",
        "XNNPACK keeps a weight in integers only if the layer's input is quantized too. Give "
        "quantize_ an Int8DynamicActivationIntxWeightConfig.",
        ReasonCode.WEIGHT_ONLY,
        when=lambda problem: problem.op.startswith("aten.linear."),
    ),
    hint_for_code(XnnpackReason.KEEPDIM, "Pass keepdim=True, then flatten."),
    hint_for_code(
        XnnpackReason.SOFTMAX_DIM,
        "Transpose that dimension to the end, take softmax(-1), and transpose back.",
    ),
    hint_for_code(
        XnnpackReason.COUNT_INCLUDE_PAD, "Pad with F.pad first, and pool with padding=0."
    ),
    hint_for_code(
        XnnpackReason.POWER,
        "Write a whole power as a product, such as x * x * x, and a power of 0.5 as x.sqrt().",
    ),
    hint_for_code(
        XnnpackReason.PRECISIONS,
        "Add this op's precision to `config_precisions`, or leave that argument out.",
    ),
    hint_for_code(
        WarningCode.NO_PARTITIONER,
        "Pass partitioner=[XnnpackPartitioner()] to to_edge_transform_and_lower.",
    ),
)

# Any one of these that is left out becomes another.
_MATRIX_PRODUCTS = ("linear.default", "addmm.default", "mm.default")


def configs_without(op: str) -> str:
    """Writes the code of the list of all configs but those that take this op."""
    name = op.partition(".")[2]
    test = f"not in {_MATRIX_PRODUCTS}" if name in _MATRIX_PRODUCTS else f"!= {name!r}"
    return f"[c for c in ALL_PARTITIONER_CONFIGS if c.target_name {test}]"


def keep_out(op: str) -> str:
    """Writes the code of a partitioner without the configs that take this op."""
    return f"XnnpackPartitioner(configs={configs_without(op)})"
