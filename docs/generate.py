"""Fills the generated blocks of the pages, from the declared events, settings and API."""

import dataclasses
import html
import re
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path

from docs import reference
from passlight import events, settings
from passlight.advice import trial_order
from passlight.backends.registry import BACKENDS, CURES, REWRITES
from passlight.cli.app import COMMANDS
from passlight.events.fields import ENVELOPE, Field, declared_fields
from passlight.findings import Advice, Rule
from passlight.rules.registry import RULES
from passlight_exporters.mirror import SpanEventMirror

DOCS = Path(__file__).parent
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_COMMON = [key for key in declared_fields(events.Event) if key not in ENVELOPE]
_WRITTEN_BY_EXPORTERS = (
    ("`v`", "integer", "The format version"),
    ("`level`", "string", "`info`, `warning` or `error`"),
    ("`event`", "string", "The event's name"),
)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), ["---" for _ in header], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _event_row(event: type[events.Event]) -> list[str]:
    fields = declared_fields(event)
    always = [key for key, field in fields.items() if field.required]
    others = [key for key in fields if key not in (*always, *ENVELOPE, *_COMMON)]
    when = " ".join(str(event.__doc__).split())
    return [f"`{event.NAME}`", f"`{event.TOPIC}`", when, _names(always), _names(others)]


def _events() -> str:
    rows = map(_event_row, events.EVENTS.values())
    common = f"Every record has {_names(ENVELOPE)}, and may have {_names(_COMMON)}."
    return f"{common}\n\n{_table(['Event', 'Word', 'When', 'Always', 'Where known'], rows)}"


def _type_of(field: Field) -> str:
    if field.type in _TYPES:
        return _TYPES[field.type]
    if typing.get_origin(field.type) is not Sequence:
        return "map"
    (item,) = typing.get_args(field.type)
    if dataclasses.is_dataclass(item):
        return (
            f"list of maps of {_names(k for k, f in declared_fields(item).items() if f.required)}"
        )
    return f"list of {_TYPES.get(item, 'map')}s"


def _fields() -> str:
    """A field that means something else in some event has a second row, which names the event."""
    users: dict[tuple[str, str, str], list[str]] = {}
    for event in events.EVENTS.values():
        for key, field in declared_fields(event).items():
            users.setdefault((key, _type_of(field), field.meaning), []).append(event.NAME)
    rows = []
    seen = set()
    for (key, kind, meaning), names in sorted(users.items(), key=lambda item: item[0][0]):
        rows.append([f"`{key}` in {_names(names)}" if key in seen else f"`{key}`", kind, meaning])
        seen.add(key)
    return _table(["Field", "Type", "Meaning"], [*_WRITTEN_BY_EXPORTERS, *rows])


def _advice_words(listed: Iterable[Advice]) -> str:
    """Each piece of advice once, in its most general words, with `$name` for a problem's value."""
    by_name = {advice.name: advice.words for advice in listed}
    cells = (f"`{name}`: {html.escape(words, False)}" for name, words in by_name.items())
    return "<br>".join(cells).replace("*", r"\*").replace("$", r"\$")


def _rule_row(rule: Rule, backend: str = "") -> list[str]:
    advice = [_advice_words(rule.advice)]
    for known in BACKENDS:
        if own := known.advice.get(rule):
            advice.append(f"For {known.name}, {_advice_words(own)}")
    meaning = f"{rule.meaning} Only {backend} has it." if backend else rule.meaning
    return [f"`{rule.code}`", meaning, "<br>".join(filter(None, advice))]


def _rules() -> str:
    rows = [_rule_row(rule) for rule in RULES.values()]
    rows += [_rule_row(rule, backend.name) for backend in BACKENDS for rule in backend.rules]
    return _table(["Code", "Meaning", "Advice"], sorted(rows))


def _remedies(listed: Iterable[Advice]) -> str:
    rows = (
        [_advice_words([advice]) + " (last resort)" * advice.is_last_resort] for advice in listed
    )
    return _table(["`remedy`, and the change"], rows)


def _commands() -> str:
    parts = []
    for command in COMMANDS:
        parts.append(reference.usage_of(command))
        if options := list(reference.options_of(command)):
            parts.append(_table(["Option", "Meaning"], options))
    return "\n\n".join(parts)


BLOCKS = {
    "commands": _commands(),
    "remedies": _remedies(trial_order.cures(CURES)),
    "rewrites": _remedies([*REWRITES, *trial_order.FOR_SIZE, *trial_order.FOR_ACCURACY]),
    "rules": _rules(),
    "api": reference.public_names(),
    "entry_points": _table(["Group", "Name", "Class", "Does"], reference.entry_points()),
    "mirror": reference.section(SpanEventMirror, SpanEventMirror.__module__, members=False),
    "events": _events(),
    "fields": _fields(),
    "causes": _table(["`cause`", "Meaning"], ([f"`{k}`", v] for k, v in events.CAUSES.items())),
    "words": _table(["Word", "Records"], ([f"`{k}`", v] for k, v in settings.VERBOSE_HELP.items())),
    "variables": _table(
        ["Variable", "Meaning", "Default"],
        ([f"`{s.variable}`", s.meaning, s.default and f"`{s.default}`"] for s in settings.SETTINGS),
    ),
}


def filled(page: str) -> str:
    """The page, with each `<!-- generated: NAME -->` block brought up to date."""
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: f"{m[1]}{BLOCKS[m[2]]}\n{m[3]}", page, flags=re.S)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(filled(path.read_text()))
