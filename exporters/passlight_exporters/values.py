"""Turns any Python value into bounded JSON data that holds no tensor data and no secret."""

import dataclasses
import itertools
import math
import numbers
import os
import re
from collections.abc import Mapping, Set
from typing import Any
from urllib.parse import unquote

MAX_TEXT = 8192
MAX_ITEMS = 4096
MAX_DEPTH = 8
MAX_RECORD = 200_000
HIDDEN = "[hidden]"

_SECRET_KEY = re.compile(r"passw(or)?d|secret|api.?key|access.?key|authorization|token$", re.I)
_TENSOR_TEXT = re.compile(r"\b(tensor|array)\((?=[-\d\[])(?:[-+\d\s.,\[\]ej]|nan|inf|True|False)*+")
_ITEM_COST = 8
_CUT = "…[cut]"


def collector_secrets(environ: Mapping[str, str]) -> tuple[str, ...]:
    """The header values and URL passwords in OpenTelemetry's variables, longest first."""
    found: set[str] = set()
    for name, text in environ.items():
        if name.startswith("OTEL_") and name.endswith("_HEADERS"):
            for header in text.split(","):
                value = header.partition("=")[2].strip()
                found.update([value, unquote(value), *unquote(value).split()[1:]])
        elif name.startswith("OTEL_") and name.endswith("_ENDPOINT"):
            found.update(re.findall(r"//[^/:@]*:([^/@]+)@", text))
    # Shorter values ("1", "prod") are labels, and hiding them would garble ordinary text.
    return tuple(sorted((text for text in found if len(text) >= 8), key=len, reverse=True))


class Cleaner:
    """Cleans the fields of one record at a time. A record that lost anything gets `cut`."""

    def __init__(self, secrets: tuple[str, ...] | None = None) -> None:
        self._secrets = collector_secrets(os.environ) if secrets is None else secrets

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        walk = _Walk(self._secrets)
        # Scalars go first, so that a huge map cannot spend their share of the record.
        cleaned = dict.fromkeys(fields)
        for key in sorted(fields, key=lambda key: not isinstance(fields[key], str | int)):
            cleaned[key] = walk.value(fields[key], 0)
        if walk.cut:
            cleaned["cut"] = True
        return cleaned


class _Walk:
    def __init__(self, secrets: tuple[str, ...]) -> None:
        self.secrets = secrets
        self.room = MAX_RECORD
        self.cut = False

    def value(self, value: Any, depth: int) -> Any:
        self.room -= _ITEM_COST
        kind = type(value)
        if kind is str:
            return self.text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            bits = value.bit_length()
            return value if bits < 64 else str(value) if bits < 4096 else f"<{bits}-bit integer>"
        if kind is float:
            return value if math.isfinite(value) else str(value)
        try:
            if kind is dict and depth < MAX_DEPTH and self._clears_counts(value):
                return value.copy()
            return self._object(value, depth)
        except Exception:
            return f"<unprintable {kind.__name__}>"

    def text(self, text: str) -> str:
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
        """Clears a map of plain names to counts at once, which is far quicker than a walk."""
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

    def _object(self, value: Any, depth: int) -> Any:
        if isinstance(value, numbers.Integral):
            return self.value(int(value), depth)
        if isinstance(value, numbers.Real):
            return self.value(float(value), depth)
        if isinstance(value, str):
            return self.text(str(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return f"<{len(value)} bytes>"
        if isinstance(value, Mapping | list | tuple | Set):
            return self._collection(value, depth)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return self._collection({name: getattr(value, name) for name in names}, depth)
        if hasattr(value, "shape") and hasattr(value, "dtype"):
            if type(value).__name__ in ("bool", "bool_"):
                return bool(value)
            sizes = ", ".join(map(str, value.shape))
            return f"{str(value.dtype).removeprefix('torch.')}[{sizes}]"
        return self.text(str(value))

    def _collection(self, value: Any, depth: int) -> Any:
        if depth >= MAX_DEPTH:
            self.cut = True
            return _CUT
        is_map = isinstance(value, Mapping)
        items = itertools.islice(value.items() if is_map else value, MAX_ITEMS)
        kept = itertools.takewhile(lambda _: self.room > 0, items)
        cleaned = [
            self._entry(item, depth) if is_map else self.value(item, depth + 1) for item in kept
        ]
        if missing := len(value) - len(cleaned):
            self.cut = True
            cleaned.append((_CUT, missing) if is_map else f"…[cut {missing} items]")
        return dict(cleaned) if is_map else cleaned

    def _entry(self, item: tuple[Any, Any], depth: int) -> tuple[str, Any]:
        key, value = item
        name = str(self.value(key, MAX_DEPTH - 1)) or "''"
        if isinstance(value, str) and _SECRET_KEY.search(name):
            return name, HIDDEN
        return name, self.value(value, depth + 1)
