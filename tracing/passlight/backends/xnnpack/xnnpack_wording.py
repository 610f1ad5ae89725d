"""Declares how XNNPACK words its refusals, and the advice for them."""

import sys
from collections.abc import Mapping, Sequence

from passlight.advice import quantizing, rewrites
from passlight.fallbacks.refusals import KnownMessage, Wording
from passlight.findings import Advice, Rule, where
from passlight.rules import fallbacks as rules
from passlight.rules.duplicate_weight import DUPLICATE_WEIGHT
from passlight.rules.weight_widened import WEIGHT_WIDENED

_PRECISIONS = Rule(
    "precisions",
    "The op's precision is not among `config_precisions`.",
    "Add this op's precision to `config_precisions`, or leave that argument out.",
    seen_in="fallbacks",
)
_KEEPDIM = Rule(
    "keepdim",
    "A reduction does not have `keepdim=True`.",
    "Pass keepdim=True, then flatten.",
    seen_in="fallbacks",
)
_MEAN_DIMS = Rule(
    "mean_dims",
    "A mean is not over the last two dimensions of a 4-D tensor.",
    [
        rewrites.MEAN_IN_4D.worded(
            f"For a mean of the last n values, {rewrites.IN_FOUR_DIMENSIONS}.",
            where("origin", "mean"),
        )
    ],
    seen_in="fallbacks",
)
_UNSQUEEZE = Rule(
    "unsqueeze",
    "An unsqueeze is not on the last dimension.",
    [
        Advice(
            "unsqueeze",
            "Use reshape, with -1 for a dynamic size.",
            where("origin", "unsqueeze", "__getitem__"),
        )
    ],
    seen_in="fallbacks",
)
_SOFTMAX_DIM = Rule(
    "softmax_dim",
    "A softmax is not over the last dimension.",
    "Transpose that dimension to the end, take softmax(-1), and transpose back.",
    seen_in="fallbacks",
)
_COUNT_INCLUDE_PAD = Rule(
    "count_include_pad",
    "An average pool counts its padding.",
    "Pad with F.pad first, and pool with padding=0.",
    seen_in="fallbacks",
)
_POWER = Rule(
    "power",
    "A power has an exponent other than 2.",
    "Write a whole power as a product, such as x * x * x, and a power of 0.5 as x.sqrt().",
    seen_in="fallbacks",
)
RULES = (_PRECISIONS, _KEEPDIM, _MEAN_DIMS, _UNSQUEEZE, _SOFTMAX_DIM, _COUNT_INCLUDE_PAD, _POWER)


def _all_configs() -> list[str]:
    configs = sys.modules["executorch.backends.xnnpack.partition.config"].ALL_PARTITIONER_CONFIGS
    return [config.target_name for config in configs]


WORDING = Wording(
    (
        KnownMessage("not enabled precision types", _PRECISIONS, "excluded"),
        KnownMessage("weight to be a static param", rules.STATIC_WEIGHT),
        KnownMessage("only supports keepdim=True", _KEEPDIM),
        KnownMessage("only supports averaging 4D", _MEAN_DIMS),
        KnownMessage("only supported on the trailing dimension", _UNSQUEEZE),
        KnownMessage("dim must be the last dim", _SOFTMAX_DIM),
        KnownMessage("zero-padding in the averaging", _COUNT_INCLUDE_PAD),
        KnownMessage("only support (int powers|power == 2)", _POWER),
    ),
    title="XNNPACK",
    all_configs=_all_configs,
)

ADVICE: Mapping[Rule | None, Sequence[Advice]] = {
    None: [
        Advice(
            "bfloat16",
            "Pass enable_bf16=True to XnnpackPartitioner, or convert the model and its inputs "
            "with .float().",
            where("dtype", "bfloat16"),
        ),
        Advice(
            "float64", "Convert the model and its inputs with .float().", where("dtype", "float64")
        ),
    ],
    rules.STATIC_WEIGHT: [
        Advice(
            "static_weight",
            "Give the parameter itself as the weight: F.linear(x, w) in place of x @ w.t().",
            lambda finding: (
                finding.op.startswith(("aten.mm.", "aten.addmm."))
                and finding.values.get("origin") != "linear"
            ),
        )
    ],
    rules.UNSUPPORTED_OP: [
        rewrites.ATTENTION_AS_BMM.worded(
            "XNNPACK takes attention written with torch.bmm and softmax on 3-D tensors.",
            where("origin", "scaled_dot_product_attention"),
        ),
        rewrites.LAYER_NORM_AS_MEANS.worded(
            "layer_norm is not supported whole, but XNNPACK can run it as separate ops. Write it "
            f"out: for each mean, {rewrites.IN_FOUR_DIMENSIONS}.",
            where("origin", "layer_norm"),
        ),
        rewrites.CACHE_IN_PLACE.worded(
            "A write to a cache copies the whole cache, unless to_executorch gets "
            "ExecutorchBackendConfig(run_reinplace_pass=True).",
            where("origin", "index_copy_", "index_put_"),
        ),
        Advice("split", "Take each part as a slice: x[:, :4].", where("origin", "split", "chunk")),
        Advice("squeeze", "Use reshape in place of squeeze.", where("origin", "squeeze")),
    ],
    rules.DYNAMIC_SIZE: [
        Advice(
            "dynamic_view",
            "If the new shape has only one dynamic size, write -1 for that size.",
            where("origin", "view", "reshape"),
        )
    ],
    rules.NO_PARTITIONER: [
        Advice(
            "no_partitioner",
            "Pass partitioner=[XnnpackPartitioner()] to to_edge_transform_and_lower.",
        )
    ],
    DUPLICATE_WEIGHT: [
        Advice(
            "shared_weight",
            "A .ptd file holds equal weights once. Before lowering, set node.meta['custom'] = "
            "{'delegate_constant_tag': 'weights'} on exported.graph's placeholders; then pass "
            "ExecutorchBackendConfig(external_constants=lambda _: 'weights') to to_executorch.",
            where("backend"),
        )
    ],
    WEIGHT_WIDENED: [
        quantizing.INPUTS_TOO.worded(
            "XNNPACK keeps a weight in integers only if the layer's input is quantized too. Give "
            "quantize_ an Int8DynamicActivationIntxWeightConfig.",
            lambda finding: "quantized" in finding.values and finding.op.startswith("aten.linear."),
        )
    ],
}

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
