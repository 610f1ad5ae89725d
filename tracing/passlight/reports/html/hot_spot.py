"""Words the first screen's answer on where most of the run time goes."""

from collections import Counter
from dataclasses import dataclass

from passlight.reports import listings
from passlight.views.annotations import Annotations


@dataclass(frozen=True)
class HotSpot:
    """A sentence on the hottest function or op, and the id of the part that has more."""

    words: str
    part: str


def hot_spot(view: Annotations) -> HotSpot | None:
    """Names the hottest function, or an op without a model line if that op takes longer."""
    unplaced = Counter[str]()
    for op in view.time.ops:
        if not op.timing.place.model_line:
            unplaced[op.timing.name] += op.ns
    function = max(view.functions, key=lambda function: function.own_ns, default=None)
    function_ns = function.own_ns if function else 0
    for name, op_ns in unplaced.most_common(1):
        if op_ns > function_ns:
            remark = " It has no model line." if function_ns else ""
            return HotSpot(f"{name}: {view.share(op_ns):.1%} of run time.{remark}", "runtime")
    if function is None or not function_ns:
        return None
    name, file, share = listings.title(view, function)
    words = f"{name} in {file}: {share}."
    if unplaced.total() > function_ns:
        words += f" Ops with no model line take {view.share(unplaced.total()):.1%} together."
    return HotSpot(words, "source")
