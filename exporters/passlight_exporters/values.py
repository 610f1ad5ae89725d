"""Turns any Python value into bounded JSON data that holds no tensor data and no secret."""

import dataclasses
import itertools
import math
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any
from urllib.parse import unquote

MAX_TEXT = 8192
MAX_ITEMS = 4096
MAX_DEPTH = 8
MAX_RECORD = 200_000
HIDDEN = "[hidden]"

# Plain `tokens` are a language model's, and no secret.
_SECRET_WORDS = (
    r"passw(?:or)?d|passphrase|secret|credential|cookie|authorization"
    r"|(?:api|access|private).?key|(?:access|auth|api|refresh|bearer).?tokens"
)
_SECRET_KEY = re.compile(rf"{_SECRET_WORDS}|token$", re.I)
_SECRET_IN_REPR = re.compile(
    rf"""((?:(?:{_SECRET_WORDS})\w*|token)['"]?(?:=|: ))"""
    r"""(?:b?'[^']*'|b?"[^"]*"|[\[(][^\])]*[\])])""",
    re.I,
)
_COLLECTOR_VARIABLES = [
    f"OTEL_EXPORTER_OTLP_{signal}{setting}"
    for signal in ("", "TRACES_", "LOGS_", "METRICS_")
    for setting in ("HEADERS", "ENDPOINT")
] + ["OTEL_EXPORTER_ZIPKIN_ENDPOINT"]
_TENSOR_TEXT = re.compile(r"\b(tensor|array)\((?=[-\d\[])(?:[-+\d\s.,\[\]ej]|nan|inf|True|False)*+")
_ITEM_COST = 8
_CUT = "…[cut]"


def collector_secrets(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the header values and URL passwords in OpenTelemetry's variables, longest first."""
    secrets: set[str] = set()
    for name, text in environ.items():
        if name.startswith("OTEL_") and name.endswith("_HEADERS"):
            for header in text.split(","):
                value = header.partition("=")[2].strip()
                secrets.update([value, unquote(value), *unquote(value).split()[1:]])
        elif name.startswith("OTEL_") and name.endswith("_ENDPOINT"):
            secrets.update(re.findall(r"//[^/:@]*:([^/@]+)@", text))
    # Shorter values ("1", "prod") are labels, and hiding them would garble ordinary text.
    return tuple(sorted((text for text in secrets if len(text) >= 8), key=len, reverse=True))


def _is_secret_key(key: object) -> bool:
    return isinstance(key, str) and _SECRET_KEY.search(key) is not None


def _without_text(cleaned: object) -> object:
    """Hides all text at any depth. Numbers stay, such as a `token`'s id."""
    if isinstance(cleaned, list):
        return list(map(_without_text, cleaned))
    if isinstance(cleaned, dict):
        return {key: _without_text(value) for key, value in cleaned.items()}
    if isinstance(cleaned, str):
        return HIDDEN
    return cleaned


class Cleaner:
    """Cleans the fields of one record at a time. A record that lost anything gets `cut`."""

    def __init__(self, secrets: tuple[str, ...] | None = None) -> None:
        """Sets the secrets to hide. By default they are any that the environment has held."""
        self._secrets = secrets or ()
        self._follows_environment = secrets is None
        self._variables: list[str | None] | None = None

    def _learn_secrets(self) -> None:
        variables = list(map(os.environ.get, _COLLECTOR_VARIABLES))
        if variables != self._variables:
            secrets = {*self._secrets, *collector_secrets(os.environ)}
            self._secrets = tuple(sorted(secrets, key=len, reverse=True))
            self._variables = variables

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a cleaned copy of one record's fields."""
        if self._follows_environment:
            self._learn_secrets()
        walk = _Walk(self._secrets)
        # Scalars go first, so that a huge map cannot spend their share of the record.
        cleaned = dict.fromkeys(fields)
        for key in sorted(fields, key=lambda key: not isinstance(fields[key], str | int)):
            cleaned[key] = walk.value(fields[key], 0)
        if walk.cut:
            cleaned["cut"] = True
        return cleaned


def _large_integer(value: int) -> str:
    """Returns an integer that is too large for JSON as text."""
    bits = value.bit_length()
    if bits < 4096:
        return str(value)
    return f"<{bits}-bit integer>"


def _described_array(value: Any) -> object:
    """Returns a tensor's or an array's dtype and shape, as in `float32[1, 8]`, without its data."""
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    sizes = ", ".join(map(str, value.shape))
    return f"{str(value.dtype).removeprefix('torch.')}[{sizes}]"


class _Walk:
    """One walk over a record's values. It keeps count of the room left, and notes any cut."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self.secrets = secrets
        self.room = MAX_RECORD
        self.cut = False

    def value(self, value: Any, depth: int) -> Any:
        """Cleans a value of any type. The commonest types are tested first, for speed."""
        self.room -= _ITEM_COST
        kind = type(value)
        if kind is str:
            return self.text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() < 64 else _large_integer(value)
        if kind is float:
            return value if math.isfinite(value) else str(value)
        try:
            if kind is dict and depth < MAX_DEPTH and self._clears_counts(value):
                return value.copy()
            return self._object(value, depth)
        except Exception:
            return f"<unprintable {kind.__name__}>"

    def text(self, text: str) -> str:
        """Hides secrets and printed tensor data in a text, and cuts it to `MAX_TEXT`."""
        for secret in self.secrets:
            text = text.replace(secret, HIDDEN)
        if "tensor(" in text or "array(" in text:
            text = _TENSOR_TEXT.sub(r"\1(…", text)
        if len(text) > MAX_TEXT:
            self.cut = True
            text = f"{text[:MAX_TEXT]}…[cut {len(text) - MAX_TEXT} characters]"
        self.room -= len(text)
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def _clears_counts(self, counts: dict[Any, Any]) -> bool:
        """Whether a map holds only plain names and counts, and so can be copied without a walk."""
        if set(map(type, counts)) != {str} or set(map(type, counts.values())) != {int}:
            return False
        names = " ".join(counts)
        cost = len(names) + 2 * _ITEM_COST * len(counts)
        if (
            cost > min(self.room, MAX_TEXT)
            or "" in counts
            or max(map(abs, counts.values())) >> 63
            or _Walk(self.secrets).text(names) != names
        ):
            return False
        self.room -= cost
        return True

    def _object(self, value: object, depth: int) -> Any:
        """Cleans a value that is not exactly one of JSON's scalar types."""
        if isinstance(value, numbers.Integral):
            return self.value(int(value), depth)
        if isinstance(value, numbers.Real):
            return self.value(float(value), depth)
        if isinstance(value, str):
            return self.text(str(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return f"<{len(value)} bytes>"
        if isinstance(value, tuple):
            return self._tuple(value, depth)
        if isinstance(value, Mapping | list | Set):
            return self._collection(value, depth)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self._collection(fields, depth)
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            return _described_array(value)
        return self.text(_SECRET_IN_REPR.sub(rf"\1{HIDDEN}", str(value)))

    def _tuple(self, value: tuple[Any, ...], depth: int) -> Any:
        """Cleans a tuple, which may be a secret's name and value, or have a secret as a field."""
        if len(value) == 2 and _is_secret_key(value[0]):
            return [self.text(value[0]), _without_text(self.value(value[1], depth + 1))]
        if any(map(_is_secret_key, getattr(value, "_fields", ()))):
            return self._collection(value._asdict(), depth)  # type: ignore[attr-defined]
        return self._collection(value, depth)

    def _collection(self, value: Collection[object], depth: int) -> Any:
        """Cleans as many items of a map, list or set as there is room for, and marks any cut."""
        if depth >= MAX_DEPTH:
            self.cut = True
            return _CUT
        if isinstance(value, Mapping):
            entries = [self._entry(entry, depth) for entry in self._while_room(value.items())]
            if missing := len(value) - len(entries):
                self.cut = True
                entries.append((_CUT, missing))
            return dict(entries)
        items = [self.value(item, depth + 1) for item in self._while_room(value)]
        if missing := len(value) - len(items):
            self.cut = True
            items.append(f"…[cut {missing} items]")
        return items

    def _while_room(self, items: Iterable[Any]) -> Iterable[Any]:
        return itertools.takewhile(lambda _: self.room > 0, itertools.islice(items, MAX_ITEMS))

    def _entry(self, item: tuple[Any, Any], depth: int) -> tuple[str, Any]:
        key, value = item
        name = str(self.value(key, MAX_DEPTH - 1)) or "''"
        cleaned = self.value(value, depth + 1)
        if _is_secret_key(name):
            return name, _without_text(cleaned)
        return name, cleaned
