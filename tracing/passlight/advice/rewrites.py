"""The advice that writes an op with other ops, in the exported program.

A library's source then needs no edit. Whether a rewrite gains anything depends on the backend and
the sizes, which is why `diagnose` measures each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from passlight.advice.changes import Change
from passlight.advice.python_source import op_source
from passlight.advice.recipes import TO_EXECUTORCH
from passlight.advice.situations import Situation
from passlight.compat.pytorch import has_decomposition, schema_of
from passlight.findings import Advice
from passlight.graphs.ops import node_op
from passlight.graphs.snapshot import Row

IN_FOUR_DIMENSIONS = "reshape to (1, -1, 1, n), and take mean((-1, -2), keepdim=True)"
"""Says in words what the functions below do to a mean of the last n values."""
_ATTENTION_OP = "aten.scaled_dot_product_attention.default"
_ATTENTION = """
def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    if dropout_p or query.dim() != 4:
        return NotImplemented
    batch, heads, rows, width = query.shape
    stacks, columns = batch * key.shape[1], key.shape[2]
    keys = key.reshape(stacks, -1, width).transpose(1, 2)
    scores = torch.bmm(query.reshape(stacks, -1, width), keys) * (scale or width**-0.5)
    if is_causal:
        attn_mask = torch.arange(rows)[:, None] >= torch.arange(columns)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = (attn_mask.to(query.dtype) - 1) * 3e4
        scores = scores.reshape(batch, heads, rows, columns) + attn_mask
    weights = scores.softmax(-1).reshape(stacks, -1, columns)
    result = torch.bmm(weights, value.reshape(stacks, columns, -1))
    return result.reshape(batch, heads, rows, value.shape[3])
"""
_OWN_ATTENTION = """
import executorch.extension.pybindings.portable_lib
import executorch.extension.llm.custom_ops.custom_ops
from torch.fx.experimental.symbolic_shapes import statically_known_true
def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    if dropout_p or query.dim() != 4 or query.dtype != torch.float32:
        return NotImplemented
    rows, columns = query.shape[2], key.shape[2]
    if attn_mask is None and not statically_known_true(rows == columns):
        # Without a mask, the kernel reads only as many keys as the query has rows.
        last_key = torch.arange(rows)[:, None] + (0 if is_causal else columns)
        attn_mask, is_causal = last_key >= torch.arange(columns), False
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = (attn_mask.float() - 1) * 3e4
        if any(size != 1 for size in attn_mask.shape[:-2]):
            return NotImplemented
        attn_mask = attn_mask.reshape(attn_mask.shape[-2:]).expand(rows, columns)
    query, key, value = (x.transpose(1, 2).contiguous() for x in (query, key, value))
    result = torch.ops.llama.custom_sdpa(query, key, value, 0, attn_mask, 0.0, is_causal, scale)
    return result.transpose(1, 2)
"""
_LAYER_NORM = """
def layer_norm(x, shape, weight=None, bias=None, eps=1e-5, *_):
    rows = x.reshape(1, -1, 1, torch.Size(shape).numel())
    centred = rows - rows.mean((-1, -2), keepdim=True)
    variance = (centred * centred).mean((-1, -2), keepdim=True)
    result = (centred * torch.rsqrt(variance + eps)).reshape(x.shape)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias
"""
_RMS_NORM = """
def rms_norm(x, shape, weight=None, eps=None):
    rows = x.reshape(1, -1, 1, torch.Size(shape).numel())
    square = (rows * rows).mean((-1, -2), keepdim=True)
    result = (rows * torch.rsqrt(square + (eps or torch.finfo(x.dtype).eps))).reshape(x.shape)
    return result if weight is None else result * weight
"""
_LAST_MEAN = """
def mean(x, dim=None, keepdim=False, dtype=None):
    if dtype or dim not in ([-1], [x.dim() - 1]):
        return NotImplemented
    result = x.reshape(1, -1, 1, x.shape[-1]).mean((-1, -2), keepdim=True)
    return result.reshape(*x.shape[:-1], 1) if keepdim else result.reshape(x.shape[:-1])
"""
_REPEAT = """
def repeat(x, repeats):
    broadcasts = len(repeats) == x.dim() and all(1 in pair for pair in zip(repeats, x.shape))
    return x if broadcasts else NotImplemented
"""
_CACHE_WRITES = ("aten.index_copy_.default", "aten.index_put_.default")
_IN_PLACE = "Have to_executorch write into each cache in place, and not into a copy of it."


def _rows_of(situation: Situation, op: str) -> list[Row]:
    """The exported nodes of one op."""
    return [row for row in situation.rows if node_op(row.node) == op]


def rewritten(
    situation: Situation, op: str, function: str, words: str, leaves: Sequence[str]
) -> Change | None:
    """Returns the change that replaces an op by a function, if it left kernels outside delegates.

    `leaves` are parts of the names of the portable kernels that the op becomes.
    """
    portable = [lowered.op for lowered in situation.lowered if lowered.backend is None]
    rows = _rows_of(situation, op)
    if not rows or not any(part in kernel for part in leaves for kernel in portable):
        return None
    function_name = function.partition("def ")[2].partition("(")[0]
    rewrite = f"exported = exported.run_decompositions({{torch.ops.{op}: {function_name}}})"
    snippet = f"import torch\n{function.strip()}\n{rewrite}"
    return Change(words, snippet, at=rows[0].node, rows=rows)


def _rewrite(name: str, op: str, function: str, words: str, leaves: Sequence[str]) -> Advice:
    """Declares the advice whose one change is `rewritten`."""
    return Advice(
        name, words, changes=lambda situation: [rewritten(situation, op, function, words, leaves)]
    )


def _decompose(situation: Situation) -> Iterator[Change]:
    suspects = situation.suspects
    for op in dict.fromkeys(row.target for row in suspects):
        if schema_of(op) is not None and has_decomposition(op):
            yield Change(
                f"Have torch write {op} with other ops, before lowering.",
                "import torch\nfrom torch._decomp import get_decompositions\n"
                f"exported = exported.run_decompositions(get_decompositions([{op_source(op)}]))",
                at=next(row.node for row in suspects if row.target is op),
            )


def _cache_in_place(situation: Situation) -> Iterator[Change]:
    rows = [row for op in _CACHE_WRITES for row in _rows_of(situation, op)]
    change = situation.configured(_IN_PLACE, TO_EXECUTORCH, run_reinplace_pass=True)
    if rows and change:
        yield replace(change, at=rows[0].node, rows=rows)


_IN_ATTENTION = ("softmax", "where", "logical_not", "any", "bmm")
ATTENTION_AS_BMM = _rewrite(
    "attention_as_bmm",
    _ATTENTION_OP,
    _ATTENTION,
    "Write attention with bmm and softmax, before lowering. A row whose keys are all "
    "masked then gives a mean of the values, and not zeros.",
    _IN_ATTENTION,
)
ATTENTION_KERNEL = _rewrite(
    "attention_kernel",
    _ATTENTION_OP,
    _OWN_ATTENTION,
    "Use ExecuTorch's own attention kernel. The device must link the LLM kernels.",
    _IN_ATTENTION,
)
LAYER_NORM_AS_MEANS = _rewrite(
    "layer_norm_as_means",
    "aten.layer_norm.default",
    _LAYER_NORM,
    "Write layer_norm with means, before lowering.",
    ("layer_norm",),
)
RMS_NORM_AS_MEAN = _rewrite(
    "rms_norm_as_mean",
    "aten.rms_norm.default",
    _RMS_NORM,
    "Write rms_norm with a mean over four dimensions, before lowering.",
    ("mean", "rms_norm"),
)
MEAN_IN_4D = _rewrite(
    "mean_in_4d",
    "aten.mean.dim",
    _LAST_MEAN,
    "Take each mean of a last dimension, as in an RMS norm, over four dimensions.",
    ("mean",),
)
BROADCAST = _rewrite(
    "broadcast",
    "aten.repeat.default",
    _REPEAT,
    "Leave out the repeat, since broadcasting does the same.",
    ("repeat",),
)
DECOMPOSE = Advice(
    "decompose", "Have torch write one op with other ops, before lowering.", changes=_decompose
)
CACHE_IN_PLACE = Advice("cache_in_place", _IN_PLACE, changes=_cache_in_place)
