"""Rows of named values, which some views are made of, and the `--by` option that groups them."""

from collections.abc import Mapping, Sequence
from typing import Any

from passlight.errors import InputError, nearest

Row = dict[str, Any]
"""A row of a table, by column. A column that it lacks is empty."""


def grouping_keys(by: str, groupings: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns the columns that the words of `--by` stand for. Raises InputError for a bad word."""
    words = [word.strip().lower() for word in by.split(",")]
    for word in words:
        if word not in groupings:
            meant = nearest(word, groupings)
            raise InputError(f"--by: unknown word {word!r}; did you mean {meant!r}?")
    return list(dict.fromkeys(key for word in words for key in groupings[word]))
