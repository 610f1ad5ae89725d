"""The remedies that may make a right program faster or smaller.

Each rewrites ops in the exported program, so a library's source needs no edit. Whether one gains
anything depends on the backend and the sizes, which is why each is measured.
"""

from collections.abc import Iterator
from dataclasses import replace

from passlight.experiments.changes import Change
from passlight.experiments.cure_table import folding_of_constants, fusion_of_quantized_ops
from passlight.experiments.remedies import Remedy, Situation
from passlight.experiments.runnables import Runnable
from passlight.graphs.ops import node_op
from passlight.graphs.snapshot import Row
from passlight.graphs.tensors import is_tensor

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
def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    if dropout_p or query.dim() != 4 or query.dtype != torch.float32:
        return NotImplemented
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = (attn_mask.float() - 1) * 3e4
        if any(size != 1 for size in attn_mask.shape[:-2]):
            return NotImplemented
        attn_mask = attn_mask.reshape(attn_mask.shape[-2:]).expand(query.shape[2], key.shape[2])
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
_INT8_EMBEDDING = """import torch
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, quantize_
is_table = lambda layer, _: isinstance(layer, torch.nn.Embedding)
quantize_(model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), is_table)"""
_LARGE_TABLE_BYTES = 1 << 18


def rows_of(situation: Situation, op: str) -> list[Row]:
    """The exported nodes of one op."""
    return [row for row in situation.rows if node_op(row.node) == op]


class RewriteOf:
    """Proposes to replace one op by a function, if that op left kernels outside the delegates."""

    def __init__(self, op: str, function: str, words: str, leaves: tuple[str, ...]) -> None:
        """`leaves` are parts of the names of the portable kernels that the op becomes."""
        self.__doc__ = words.partition(". ")[0].rstrip(".")
        self._op = op
        self._function = function.strip()
        self._words = words
        self._leaves = leaves

    def __call__(self, situation: Situation) -> Iterator[Change]:
        portable = [lowered.op for lowered in situation.lowered if lowered.backend is None]
        has_fallen_back = any(part in op for part in self._leaves for op in portable)
        rows = rows_of(situation, self._op)
        if rows and has_fallen_back:
            name = self._function.partition("def ")[2].partition("(")[0]
            rewrite = f"exported = exported.run_decompositions({{torch.ops.{self._op}: {name}}})"
            yield Change(self._words, f"import torch\n{self._function}\n{rewrite}", at=rows[0].node)


def _constant_ops(graph: Runnable) -> Iterator[Row]:
    """Yields the ops that depend on no input, other than those that unpack a quantized weight."""
    constant = set()
    for row in graph.rows:
        op = node_op(row.node)
        if row.node.op == "placeholder" and not graph.is_input(row):
            constant.add(row.node)
        elif op and constant.issuperset(row.inputs()):
            constant.add(row.node)
            if is_tensor(row.value) and "quantize" not in op and "subclass" not in op:
                yield row


def _fold_constants(situation: Situation) -> Iterator[Change]:
    """Fold what depends on no input, before lowering"""
    graphs = [method.graph for method in situation.recipe.methods.values() if method.graph]
    rows = [row for graph in graphs for row in _constant_ops(graph)]
    if rows and any(lowered.backend is None for lowered in situation.lowered):
        yield replace(folding_of_constants(situation), at=rows[0].node)


def _int8_embedding(situation: Situation) -> Iterator[Change]:
    """Quantize the embedding tables to int8"""
    if not situation.can_export_again:
        return
    for row in rows_of(situation, "aten.embedding.default"):
        table = row.args[0].meta["val"]
        is_float = row.args[0].op == "placeholder" and table.is_floating_point()
        if is_float and table.numel() * table.element_size() >= _LARGE_TABLE_BYTES:
            words = "Quantize the embedding tables to int8, before export."
            change = Change(words, _INT8_EMBEDDING, exports_again=True, at=row.node)
            fusion = fusion_of_quantized_ops(situation.recipe)
            yield change.followed_by(fusion) if fusion else change
            return


_IN_ATTENTION = ("softmax", "where", "logical_not", "any", "bmm")
SPEED_REMEDIES = (
    Remedy(
        "attention_as_bmm",
        RewriteOf(
            _ATTENTION_OP,
            _ATTENTION,
            "Write attention with bmm and softmax, before lowering. A row whose keys are all "
            "masked then gives a mean of the values, and not zeros.",
            _IN_ATTENTION,
        ),
    ),
    Remedy(
        "attention_kernel",
        RewriteOf(
            _ATTENTION_OP,
            _OWN_ATTENTION,
            "Use ExecuTorch's own attention kernel. The device must link the LLM kernels.",
            _IN_ATTENTION,
        ),
    ),
    Remedy(
        "layer_norm_as_means",
        RewriteOf(
            "aten.layer_norm.default",
            _LAYER_NORM,
            "Write layer_norm with means, before lowering.",
            ("layer_norm",),
        ),
    ),
    Remedy(
        "rms_norm_as_mean",
        RewriteOf(
            "aten.rms_norm.default",
            _RMS_NORM,
            "Write rms_norm with a mean over four dimensions, before lowering.",
            ("mean", "rms_norm"),
        ),
    ),
    Remedy(
        "mean_in_4d",
        RewriteOf(
            "aten.mean.dim",
            _LAST_MEAN,
            "Take each mean of a last dimension, as in an RMS norm, over four dimensions.",
            ("mean",),
        ),
    ),
    Remedy(
        "broadcast",
        RewriteOf(
            "aten.repeat.default",
            _REPEAT,
            "Leave out the repeat, since broadcasting does the same.",
            ("repeat",),
        ),
    ),
    Remedy("fold_constants", _fold_constants),
)
SIZE_REMEDIES = (Remedy("int8_embedding", _int8_embedding),)
