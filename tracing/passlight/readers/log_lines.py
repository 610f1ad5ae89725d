"""Recognizes one line of a device's log: who wrote it, and which error code it holds."""

import enum
import re
from dataclasses import dataclass, replace

from passlight.readers.error_codes import CODES, NUMBERS


class Platform(enum.StrEnum):
    """The kind of system that a log came from, as far as its form shows."""

    ANDROID = "android"
    IOS = "ios"
    ZEPHYR = "zephyr"
    BARE_METAL = "bare_metal"
    UNKNOWN = "unknown"


NO_FILE = "device"
"""Stands for the source file of a line that names none, as in logcat."""

# Colours, and the padding of a serial console.
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|[\0\ufeff]")
_LEVEL = r"(?P<level>[VDIWEFA])"
_TAG = r"(?P<tag>[^\s:(]{1,64})"
_LOGCAT_FORMS = tuple(
    re.compile(form + r"(?P<text>.*)")
    for form in (
        # threadtime
        rf"\b(?P<pid>\d{{1,7}})\s+\d{{1,7}}\s+{_LEVEL}\s+{_TAG}\s*:\s?",
        # brief, time and tag, which Flutter and older Android Studio show too
        rf"(?:\b(?P<owner>\d{{1,7}})-\d{{1,7}}/\S+\s+)?(?<!\S){_LEVEL}/{_TAG}\s*"
        r"(?:\(\s*(?P<pid>\d{1,7})\))?:\s?",
        # Android Studio's columns
        rf"\b(?P<pid>\d{{1,7}})-\d{{1,7}}\s+{_TAG}\s+(?:\S+\s+)?{_LEVEL}\s+",
    )
)
_SOURCE = r"executorch:(?P<file>[\w./-]{1,200}):(?P<line>\d{1,7})"
_POSIX = re.compile(rf"(?:\b{_LEVEL}\s+[\d:.]{{1,24}}\s+)?{_SOURCE}\]\s?(?P<text>.*)")
_EMBEDDED = re.compile(rf"(?:\b{_LEVEL}\s+)?\[{_SOURCE}(?: [^\]]{{0,200}})?\]\s?(?P<text>.*)")
# A backend that throws ends the process, and the C++ library prints the exception.
_THROWN_FORMS = (
    re.compile(
        r"Exception raised from (?P<function>\w{1,200}) at \S{0,400}?"
        r"(?:executorch|backends/\w{1,40}/runtime)\S{0,400}/"
        r"(?P<file>[\w.]{1,200}):(?P<line>\d{1,7}): (?P<text>.*)"
    ),
    re.compile(r"uncaught exception of type (?:executorch|vkcompute)::[\w:]{1,200}: (?P<text>.*)"),
)

_HEX = r"(?P<code>0x[0-9a-fA-F]{1,8})\b"
_SURE_CODES = (
    (re.compile(rf"\[Execu[Tt]orch Error {_HEX}"), Platform.ANDROID),
    (
        re.compile(r"org\.pytorch\.executorch\.error\W+(?:Code=|error )(?P<code>\d{1,9})"),
        Platform.IOS,
    ),
    (re.compile(rf"Exception: \w+ of method \S+ failed with status {_HEX}"), Platform.ANDROID),
    (
        re.compile(rf"(?:Execution|Loading) of method \S+ failed with status {_HEX}"),
        Platform.UNKNOWN,
    ),
)
_NUMBER = r"(?P<code>0[xX][0-9a-fA-F]{1,8}|\d{1,9})"
_NAME = rf"(?P<code>{'|'.join(NUMBERS)})"
_STATUS = re.compile(rf"failed with status {_HEX}")
_QUALIFIED_NAME = re.compile(rf"\bError::{_NAME}\b")
_LIKELY_CODES = (
    _STATUS,
    _QUALIFIED_NAME,
    re.compile(rf"\b(?:[Ee]rror|[Ff]ailed)\b.{{0,200}}\b(?!Internal\b){_NAME}\W*$"),
    re.compile(rf"(?i:\berror(?: code)?\W{{1,3}}|\bcode\W{{1,3}}){_NUMBER}[\W]*$"),
)
_BARE_CODES = (
    re.compile(rf"(?:Error::)?{_NAME}"),
    re.compile(r"(?P<code>0[xX][0-9a-fA-F]{1,8}|\d{1,4})"),
)


@dataclass(frozen=True)
class LogLine:
    """One line of a log, without its prefix."""

    text: str
    is_runtimes: bool = False
    """Whether the prefix shows that ExecuTorch's runtime wrote it."""
    is_error: bool = True
    platform: Platform = Platform.UNKNOWN
    process: str = ""
    tag: str = ""
    """The tag of a line of logcat."""
    file: str = NO_FILE
    line: int = 0


@dataclass(frozen=True)
class LoggedCode:
    """An error code, as an app printed it."""

    written: str
    platform: Platform = Platform.UNKNOWN

    @property
    def number(self) -> int:
        """The code's value. Digits are decimal, unless only hexadecimal makes them a code."""
        if self.written in NUMBERS:
            return NUMBERS[self.written]
        if self.written.isdecimal():
            is_hexadecimal = int(self.written) not in CODES and int(self.written, 16) in CODES
            if not is_hexadecimal:
                return int(self.written)
        return int(self.written, 16)


def _is_error(level: str | None) -> bool:
    return level is None or level in "EFA"


def parse_line(raw: str) -> LogLine:
    """Takes the prefix off a line, in whichever form the platform wrote it."""
    text = _DECORATION.sub("", raw).replace("\xa0", " ").strip()
    line = LogLine(text)
    for form in _LOGCAT_FORMS:
        if match := form.search(text[:200]) and form.search(text):
            process = match["pid"] or match.groupdict().get("owner") or ""
            is_runtimes = match["tag"] == "ExecuTorch"
            is_error = _is_error(match["level"])
            line = LogLine(
                match["text"], is_runtimes, is_error, Platform.ANDROID, process, match["tag"]
            )
            break
    for form, platform in ((_EMBEDDED, Platform.BARE_METAL), (_POSIX, Platform.UNKNOWN)):
        if match := form.search(line.text):
            return LogLine(
                match["text"],
                is_runtimes=True,
                is_error=_is_error(match["level"]),
                platform=line.platform if line.tag else platform,
                process=line.process,
                tag=line.tag,
                file=match["file"],
                line=int(match["line"]),
            )
    return line


def thrown_exception(line: LogLine) -> LogLine | None:
    """Rewrites a C++ exception of ExecuTorch's as the fatal check that it amounts to."""
    for form in _THROWN_FORMS:
        if match := form.search(line.text):
            parts = match.groupdict()
            function = parts.get("function", "terminate")
            message = parts["text"].removesuffix("'")
            return replace(
                line,
                text=f"In function {function}(), assert failed (no exception): {message}",
                file=parts.get("file", NO_FILE),
                line=int(parts.get("line", 0)),
            )
    return None


def sure_code(text: str) -> LoggedCode | None:
    """Finds an error code in a phrase that only ExecuTorch and its bindings write."""
    for pattern, platform in _SURE_CODES:
        if match := pattern.search(text):
            return LoggedCode(match["code"], platform)
    return None


def status_code(text: str) -> LoggedCode | None:
    """Finds an error code in the phrases with which apps usually report a call of the runtime."""
    match = _STATUS.search(text) or _QUALIFIED_NAME.search(text)
    return LoggedCode(match["code"]) if match else None


def likely_code(text: str) -> LoggedCode | None:
    """Finds an error code in any phrase, for a line that is known to be about ExecuTorch."""
    for pattern in _LIKELY_CODES:
        # The end of a line is where an app puts the code.
        if match := pattern.search(text[-400:]):
            return LoggedCode(match["code"])
    return None


def bare_code(text: str) -> LoggedCode | None:
    """Reads text that is nothing but a code, such as `32`, `0x20` or `NotFound`."""
    for pattern in _BARE_CODES:
        if match := pattern.fullmatch(text.strip()):
            return LoggedCode(match["code"])
    return None
