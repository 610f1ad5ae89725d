"""Turns what one check said, and the condition that decided it, into a refusal with a rule.

A backend's messages are the only English that is ever matched. Its `Wording` gives each known one
a rule, and everything downstream decides on that.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from passlight.events import Cause
from passlight.explain.conditions import Condition
from passlight.findings import Rule
from passlight.graphs.dynamic_sizes import SizeNames, with_names
from passlight.graphs.ops import is_custom_op
from passlight.rules import fallbacks as rules


@dataclass(frozen=True)
class KnownMessage:
    """A message of a backend's, as a pattern that is searched for in any letter case."""

    pattern: str
    rule: Rule
    cause: Cause = "constraint"


def unsupported(pattern: str) -> KnownMessage:
    """Declares a message which says that the backend has no such op."""
    return KnownMessage(pattern, rules.UNSUPPORTED_OP, "unsupported_op")


_USUAL_VAGUE = (
    r"invalid dtype|(dtype|op args|op|node|operator) (is )?(not supported|unsupported)\.?"
)
_USUAL_MESSAGES = (
    unsupported(
        r"no operator implementation|unsupported (op|operator|target)\b(?! (arg|input))"
        r"|no (kernel|implementation)|not (included )?in (the )?(list of )?\w*support"
    ),
)
_ANY_BACKENDS_MESSAGES = (
    KnownMessage("alpha != 1", rules.ALPHA),
    KnownMessage("is in blocklist", rules.BLOCKLIST),
    KnownMessage("is not in allowlist", rules.ALLOWLIST),
)
_CHECK_CODES = (
    (r"dtype|mixed input", "invalid_dtype"),
    (r"shape|rank|\bdims?\b|numel|batch", "invalid_shape"),
)
"""Patterns of a check's message or source, each with its code in `check.failed`."""


@dataclass(frozen=True)
class Wording:
    """The way that one backend words its refusals. The defaults suit an unknown backend."""

    messages: tuple[KnownMessage, ...] = _USUAL_MESSAGES
    """The first that matches wins. Any other message is a `constraint`."""
    vague: str = _USUAL_VAGUE
    """Messages that need the deciding condition to be of any use."""
    needs_conditions: bool = True
    """False if a message is all there is to say, and reading the check's source would mislead."""
    tidy: Callable[[str], str] = lambda message: message
    """Takes the clutter out of a message."""
    at_boundary: str | None = None
    """Why it leaves out a quantize op that its checks accepted, beside an op that it took."""
    title: str | None = None
    """What people call the backend, if not by its id."""
    all_configs: Callable[[], Collection[str]] = tuple
    """The names of the configs that the backend ships, whatever this partitioner was given."""

    def is_vague(self, message: str) -> bool:
        """Says whether the message says no more than that the check said no."""
        return bool(re.fullmatch(self.vague, message.strip(), re.I))

    def lacks(self, op: str, backend: str, configs: Collection[str] = ()) -> str:
        """Says that the backend has no such op, by the name that the model's code uses.

        The overload is named only if the backend has a config for another overload.
        """
        title = self.title or backend
        if op.count(".") != 2 or is_custom_op(op):
            return f"{title} has no {op.removesuffix('.default').removeprefix('higher_order.')}"
        _, packet, overload = op.split(".")
        if any(config.partition(".")[0] == packet for config in (*configs, *self.all_configs())):
            return f"{title} has no {packet}.{overload}"
        return f"{title} has no {packet.lstrip('_').removeprefix('native_').removesuffix('_copy')}"

    def recognize(self, message: str) -> KnownMessage | None:
        """Finds the first known message that matches this message, if any."""
        for known in (*self.messages, *_ANY_BACKENDS_MESSAGES):
            if re.search(known.pattern, message, re.I):
                return known
        return None


@dataclass(frozen=True)
class Message:
    """The text that a check logged, and the line of its source that logged it."""

    text: str
    file: str
    line: int


@dataclass(frozen=True)
class Refusal:
    """The reason why a partitioner does not take one op."""

    cause: Cause
    reason: str
    rule: Rule = rules.REFUSED
    """The rule, which chooses the hint."""
    op: str | None = None
    """The op that was checked. The op that falls back may be a piece of it."""
    check: str = ""
    """The check's code in `check.failed`."""
    dtype: str | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    file: str | None = None
    line: int | None = None
    root_cause: Cause | None = None
    """For an op that fell back with a neighbour, the cause of that one."""

    def with_names(self, names: SizeNames) -> "Refusal":
        """Returns a copy with the user's names for dynamic sizes in place of torch's symbols."""
        values = {source: with_names(value, names) for source, value in self.values.items()}
        return replace(self, reason=with_names(self.reason, names), values=values)


def _with_condition(message: str | None, condition: Condition, wording: Wording) -> str:
    """Returns the reason for a failed constraint.

    A message that gives its values needs nothing added.
    """
    if condition.dynamic_size:
        return f"the size {condition.dynamic_size} is dynamic, where this op takes only a fixed one"
    if message is None:
        return condition.phrase
    if wording.is_vague(message):
        # One message for a whole group of checks may blame the dtype where something else decided.
        is_misleading = "dtype" in message and "dtype" not in condition.source
        if is_misleading:
            return condition.phrase
        return f"{message}: {condition.phrase}"
    if re.search(r"\bgot\b|\[.*\]|\(.*\)", message):
        return message
    values = ", ".join(f"{name} is {value}" for name, value in condition.values.items())
    detail = condition.phrase if condition.is_requirement else values
    if detail:
        return f"{message.rstrip('.')} ({detail})"
    return message


def _check_code(cause: Cause, upstream_text: str) -> str:
    if cause == "constraint":
        for pattern, code in _CHECK_CODES:
            if re.search(pattern, upstream_text):
                return code
    return cause


def _from_message(op: str | None, message: Message | None, wording: Wording) -> Refusal:
    """Makes the refusal that the check's message alone gives."""
    said = wording.tidy(message.text) if message else ""
    known = wording.recognize(said) or KnownMessage("", rules.REFUSED)
    reason = said or "the backend's check said no, and gave no reason"
    refused = Refusal(known.cause, reason, known.rule, op, _check_code(known.cause, said))
    if message is None:
        return refused
    return replace(refused, file=message.file, line=message.line)


def _with_constraint(
    refused: Refusal, said: str | None, condition: Condition, wording: Wording
) -> Refusal:
    """Rewords the refusal for a failed constraint, now that the deciding condition is known."""
    if condition.about_op:
        reason = said or wording.lacks(refused.op or "this op", "the backend")
        lacking = replace(refused, cause="unsupported_op", reason=reason, check="unsupported_op")
        return replace(lacking, rule=rules.UNSUPPORTED_OP)
    reason = _with_condition(said, condition, wording)
    if condition.dynamic_size:
        return replace(refused, reason=reason, rule=rules.DYNAMIC_SIZE, check="invalid_shape")
    if reason == said:
        return refused
    upstream_text = condition.source
    if said and said in reason:
        upstream_text = f"{said} {upstream_text}"
    return replace(refused, reason=reason, check=_check_code("constraint", upstream_text))


def refusal(
    op: str | None, message: Message | None, condition: Condition | None, wording: Wording
) -> Refusal:
    """Joins what a check said, if anything, with the condition that decided it."""
    refused = _from_message(op, message, wording)
    if condition is None or (message is not None and not wording.needs_conditions):
        return refused
    if refused.cause == "constraint":
        said = wording.tidy(message.text) if message else None
        refused = _with_constraint(refused, said, condition, wording)
    return replace(
        refused,
        dtype=condition.dtype,
        values=condition.values,
        file=condition.file,
        line=condition.line,
    )
