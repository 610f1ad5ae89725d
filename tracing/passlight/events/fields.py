"""Reads the declarations: which fields a record class has on a line, and of what type.

A field is on the line if its annotation is `Annotated` with a meaning. A `place` has no key of its
own: its fields stand beside the others.
"""

import dataclasses
import functools
import types
import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from passlight.events.common import Key, Place

PLACE = "place"
ENVELOPE = ("v", "time", "level", "event", "trace_id", "span_id")
"""The keys of every line. The exporters write them."""


@dataclass(frozen=True)
class Field:
    """One key of a line."""

    key: str
    attribute: str
    type: Any
    """The field's annotation without `None`, such as `int` or `Mapping[str, int]`."""
    meaning: str
    required: bool
    in_place: bool = False
    """Whether `attribute` is one of the record's `place`."""


def _plain_type(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        (annotation,) = set(typing.get_args(annotation)) - {types.NoneType}
    # A later release may add to a set of words, so any text is read.
    return str if typing.get_origin(annotation) is Literal else annotation


def declared_fields(record_class: type) -> dict[str, Field]:
    """The fields of an event, or of a part of one, by their key on the line."""
    return _read_declarations(record_class)


@functools.cache
def _read_declarations(record_class: type) -> dict[str, Field]:
    by_key = {}
    for declared in dataclasses.fields(record_class):
        if declared.name == PLACE:
            always = getattr(record_class, "REQUIRED_PLACE", ())
            for key, field in declared_fields(Place).items():
                by_key[key] = dataclasses.replace(field, in_place=True, required=key in always)
        elif typing.get_origin(declared.type) is Annotated:
            annotation, meaning, *extras = typing.get_args(declared.type)
            key = next((extra.name for extra in extras if isinstance(extra, Key)), declared.name)
            has_default = declared.default is not dataclasses.MISSING
            has_default |= declared.default_factory is not dataclasses.MISSING
            by_key[key] = Field(
                key, declared.name, _plain_type(annotation), meaning, not has_default
            )
    return by_key
