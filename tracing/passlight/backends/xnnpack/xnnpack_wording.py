"""How XNNPACK words its refusals, and what to do about them."""

import sys

from passlight.explain.hints import Hint, hint_for_code
from passlight.explain.refusals import KnownMessage, Wording


def _all_configs() -> list[str]:
    configs = sys.modules["executorch.backends.xnnpack.partition.config"].ALL_PARTITIONER_CONFIGS
    return [config.target_name for config in configs]


def _rewrite(key: str, code: str, text: str, *origins: str) -> Hint:
    """Another way to write one of these functions. It is no use for a piece of a larger one."""
    return Hint(key, text, code, when=lambda problem: problem.origin in origins)


WORDING = Wording(
    (
        KnownMessage("not enabled precision types", "precisions", "excluded"),
        KnownMessage("weight to be a static param", "static_weight"),
        KnownMessage("only supports keepdim=True", "keepdim"),
        KnownMessage("only supports averaging 4D", "mean_dims"),
        KnownMessage("only supported on the trailing dimension", "unsqueeze"),
        KnownMessage("dim must be the last dim", "softmax_dim"),
        KnownMessage("zero-padding in the averaging", "count_include_pad"),
        KnownMessage("only support (int powers|power == 2)", "power"),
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
        "static_weight",
        when=lambda problem: (
            problem.op.startswith(("aten.mm.", "aten.addmm.")) and problem.origin != "linear"
        ),
    ),
    _rewrite(
        "attention",
        "unsupported_op",
        "XNNPACK takes attention written with torch.bmm and softmax on 3-D tensors.",
        "scaled_dot_product_attention",
    ),
    _rewrite(
        "layer_norm",
        "unsupported_op",
        "It is not supported whole, but its steps are: reshape to (-1, 1, 1, n), and take each "
        "mean with mean((2, 3), True).",
        "layer_norm",
    ),
    _rewrite("split", "unsupported_op", "Take each part as a slice: x[:, :4].", "split", "chunk"),
    _rewrite("squeeze", "unsupported_op", "Use reshape in place of squeeze.", "squeeze"),
    _rewrite(
        "unsqueeze",
        "unsqueeze",
        "Use reshape, with -1 for a dynamic size.",
        "unsqueeze",
        "__getitem__",
    ),
    _rewrite(
        "dynamic_view",
        "dynamic_size",
        "If this is its only dynamic size, write -1 for it.",
        "view",
        "reshape",
    ),
    _rewrite(
        "mean_dims",
        "mean_dims",
        "Reshape to (-1, 1, 1, n) for a mean of the last n values, and take mean((2, 3), True).",
        "mean",
    ),
    hint_for_code(
        "shared_weight",
        "A .ptd file holds equal weights once. Before lowering, set node.meta['custom'] = "
        "{'delegate_constant_tag': 'weights'} on exported.graph's placeholders; then pass "
        "ExecutorchBackendConfig(external_constants=lambda _: 'weights') to to_executorch.",
    ),
    hint_for_code("keepdim", "Pass keepdim=True, then flatten."),
    hint_for_code(
        "softmax_dim", "Transpose that dimension to the end, take softmax(-1), and transpose back."
    ),
    hint_for_code("count_include_pad", "Pad with F.pad first, and pool with padding=0."),
    hint_for_code(
        "power",
        "Write a whole power as a product, such as x * x * x, and a power of 0.5 as x.sqrt().",
    ),
    hint_for_code(
        "precisions", "Add this op's precision to `config_precisions`, or leave that argument out."
    ),
    hint_for_code(
        "no_partitioner", "Pass partitioner=[XnnpackPartitioner()] to to_edge_transform_and_lower."
    ),
)

# Any one of these that is left out becomes another.
_MATRIX_PRODUCTS = ("linear.default", "addmm.default", "mm.default")


def keep_out(op: str) -> str:
    """The partitioner without the configs that take this op."""
    name = op.partition(".")[2]
    test = f"not in {_MATRIX_PRODUCTS}" if name in _MATRIX_PRODUCTS else f"!= {name!r}"
    return (
        f"XnnpackPartitioner(configs=[c for c in ALL_PARTITIONER_CONFIGS if c.target_name {test}])"
    )
