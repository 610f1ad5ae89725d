"""Digests of the model's source files, by which a run vouches for a file's text.

A run may come from someone else, and can name any path. Only a process that has read a file can
know its digest, so a report shows a file only if the run holds that digest.
"""

import functools
import hashlib
import os
import tokenize

from passlight import text

MAX_BYTES = 8 << 20


def read_source(path: str) -> str:
    """Reads a source file as Python does. Raises OSError, SyntaxError or ValueError."""
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"not a file of at most {text.size(MAX_BYTES)}")
    with tokenize.open(path) as file:
        return file.read()


def digest_of(source: str) -> str:
    """Returns the digest of a file's text. Blank lines at its end make no difference."""
    return hashlib.sha256(source.rstrip().encode(errors="replace")).hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def _digest_of_version(path: str, modified_ns: int, size: int) -> str:
    return digest_of(read_source(path))


def file_digest(path: str) -> str | None:
    """Returns the digest of a file as it is now, or None if it cannot be read."""
    try:
        status = os.stat(path)
        return _digest_of_version(path, status.st_mtime_ns, status.st_size)
    except (OSError, SyntaxError, ValueError):
        return None
