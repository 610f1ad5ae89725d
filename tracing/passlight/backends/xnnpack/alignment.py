"""Ties the kernels that ran inside an XNNPACK delegate to the nodes of its graph.

The runtime does not say which node a kernel belongs to. Kernels run in node order, but not one to
one: some are added and some are dropped. So the two sequences are aligned by operator family, as
a diff aligns lines. A kernel gets a node only if every best alignment agrees on it.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from passlight.store.sourcemap import DelegateNode

MAX_CELLS = 40_000_000
"""The most nodes times kernels that are aligned: about 6,000 of each, in one delegate."""

# The XNNPACK operators that a node may run as, where that is not simply its own name.
_RUNS_AS = {
    "conv2d": ("convolution",),
    "depthwiseconv2d": ("convolution",),
    "convtranspose2d": ("deconvolution",),
    "batchmatrixmultiply": ("batchmatrixmultiply", "fullyconnected"),
    "fullyconnected": ("fullyconnected", "dynamicfullyconnected"),
    "div": ("divide",),
    "multiply": ("multiply", "square"),
    "avgpooling2d": ("averagepooling",),
    "maxpooling2d": ("maxpooling",),
    "argmaxpooling2d": ("argmaxpooling",),
    "globalavgpooling2d": ("mean", "globalaveragepooling"),
    "statictranspose": ("transpose",),
    "staticreshape": ("staticreshape", "copy"),
    "staticslice": ("slice",),
    "staticconstantpad": ("constantpad",),
    "staticresizebilinear2d": ("resizebilinear",),
    "concatenate": ("copy", "concatenate"),
    "sin": ("sine",),
    "cos": ("cosine",),
    "gelu": ("gelu", "approxgelu"),
}
# The runtime adds and drops layout and conversion steps, but never one of these.
_ANCHORS = frozenset(("convolution", "deconvolution", "fullyconnected", "batchmatrixmultiply"))


def _family(kernel: str) -> str:
    """Reduces a kernel's name to its operator family: `Add (ND) #3` gives `add`."""
    return re.sub(r"[^a-z0-9]", "", re.split(r"[(#]", kernel.lower())[0])


def _slots(nodes: Sequence[DelegateNode]) -> list[tuple[DelegateNode, tuple[str, ...]]]:
    """Lists each kernel that the nodes could give rise to, with its possible families."""
    slots = []
    for node in nodes:
        name = re.sub(r"(?<=concatenate)\d", "", node.name.lower())
        families = _RUNS_AS.get(name, (name,))
        slots.append(
            (node, (*families, "fullyconnected") if "pointwise" in node.traits else families)
        )
        # Some operators cannot clamp their own output, and a fused ReLU then runs by itself.
        if "clamped" in node.traits and name != "clamp" and _ANCHORS.isdisjoint(families):
            slots.append((node, ("clamp",)))
    return slots


def _best_scores(scores: NDArray[np.int8]) -> NDArray[np.int32]:
    """Scores the alignments: item (i, j) is the best total for i slots and j kernels."""
    best = np.zeros((scores.shape[0] + 1, scores.shape[1] + 1), np.int32)
    for i, row in enumerate(scores):
        best[i + 1, 1:] = np.maximum.accumulate(np.maximum(best[i, 1:], best[i, :-1] + row))
    return best


def _come_from_one_place(nodes: Sequence[DelegateNode]) -> bool:
    places = [node.place for node in nodes]
    return len({(at.op, at.model_file, at.model_line, at.module) for at in places}) == 1


def align(nodes: Sequence[DelegateNode], kernels: Sequence[str]) -> list[DelegateNode | None]:
    """Returns each kernel's node, or None where the best alignments do not all agree on it."""
    slots = _slots(nodes)
    families = [_family(kernel) for kernel in kernels]
    if not slots or len(slots) * len(kernels) > MAX_CELLS:
        return [None] * len(kernels)
    weights = np.array([8 if family in _ANCHORS else 1 for family in families], np.int8)
    rows = {key: weights * np.isin(families, key) for key in {key for _, key in slots}}
    scores = np.array([rows[key] for _, key in slots], np.int8)
    before = _best_scores(scores)
    after = _best_scores(scores[::-1, ::-1])[::-1, ::-1]
    best = before[-1, -1]

    matches: list[DelegateNode | None] = []
    for j in range(len(kernels)):
        may_be_extra = (before[:, j] + after[:, j + 1] == best).any()
        on_best = (scores[:, j] > 0) & (before[:-1, j] + scores[:, j] + after[1:, j + 1] == best)
        candidates = [slots[i][0] for i in np.flatnonzero(on_best)]
        is_certain = _come_from_one_place(candidates) and not may_be_extra
        matches.append(candidates[0] if is_certain else None)
    return matches
