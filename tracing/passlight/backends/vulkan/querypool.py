"""Reads Vulkan QueryPool reports, in spaces or as TSV, alone or inside other output."""

import csv
import re
from collections.abc import Iterable

from passlight.backends.vulkan import shaders
from passlight.errors import InputError
from passlight.events import Place
from passlight.profiling.device_events import Kernel, Log, LogFormat, Sample, Timed

_TITLES = ("Kernel Name", "Global Workgroup Size", "Local Workgroup Size", "Duration (ns)")
_SIZE = r"\{\s*\d+,\s*\d+,\s*\d+\s*\}"
# In the spaces form a long name runs into the next column, so a row is read from its right.
_SPACED = re.compile(rf"({_SIZE})\s*({_SIZE})\s*(\S*)\s*$")
_SHADER_ROW = re.compile(rf'kernel_name"*:|operator"*: \{{|{_SIZE}\W*\{{')
_DURATION = re.compile(r"[0-9]{1,15}(\.0+)?|[0-9]{1,3}(,[0-9]{3}){1,4}")
_DELIMITER = re.compile(r'(?:Name|Size|\(ns\))"? *([\t,;])', re.I)


def _is_header(line: str) -> bool:
    return sum(title.lower() in line.lower() for title in _TITLES) >= 3


class _Columns:
    """Splits the rows under one header into cells."""

    def __init__(self, header: str, where: str) -> None:
        match = _DELIMITER.search(header)
        self._delimiter = match[1] if match else None
        titles = header.lower().split(self._delimiter or "\n")
        self._indexes = []
        for title in _TITLES:
            if title.lower() not in header.lower():
                raise InputError(f"{where} is a QueryPool header without the column {title!r}")
            self._indexes.append(next(i for i, cell in enumerate(titles) if title.lower() in cell))
        self.prefixed = not titles[self._indexes[0]].strip(' "').startswith("kernel")
        """Whether a log has put a time, a process or a tag before each name."""

    def cells(self, line: str) -> list[str] | None:
        """Returns a row's name, two workgroup sizes and duration, or None if it is short."""
        if self._delimiter is None:
            match = _SPACED.search(line)
            if not (match):
                return None
            return [line[: match.start()], *match.groups()]
        # The runtime prints the quotes in a name bare, and a spreadsheet doubles them.
        bare = 'kernel_name":' in line
        quoting = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
        cells = next(csv.reader([line], delimiter=self._delimiter, quoting=quoting))  # type: ignore[arg-type]
        if len(cells) > max(self._indexes):
            return [cells[i] for i in self._indexes]
        return None


def _dispatch(line: str, columns: _Columns, where: str) -> Sample:
    """Reads one shader's row. Raises InputError, which calls the row `where`."""
    try:
        name, *sizes, duration = map(str.strip, columns.cells(line) or ["", "", ""])
    except csv.Error as error:
        raise InputError(f"{where} cannot be split: {error}") from error
    if not name or not all(re.fullmatch(_SIZE, size) for size in sizes):
        raise InputError(f"{where} is a shader's row, but it is cut short or has no name")
    if not _DURATION.fullmatch(duration):
        raise InputError(f"{where} needs a whole number of ns, but has {duration!r}")
    shader = shaders.decode(name) or Kernel(name.split()[-1] if columns.prefixed else name)
    global_size, local_size = ("{" + ", ".join(re.findall(r"\d+", size)) + "}" for size in sizes)
    timed = Timed(
        name=shader.name,
        kind="kernel",
        place=Place(op=shader.op),
        tensors=shader.tensors,
        global_workgroup=global_size,
        local_workgroup=local_size,
    )
    return Sample(timed, int(duration.partition(".")[0].replace(",", "")))


def _read(lines: Iterable[str], name: str) -> Log:
    """Reads every table of a report. Each table is one delegate call."""
    tables: list[list[Sample]] = []
    columns = None
    for number, line in enumerate(lines, 1):
        if _is_header(line):
            columns = _Columns(line.strip("\n"), f"{name} line {number}")
            tables.append([])
        elif columns is not None and _is_row(line):
            tables[-1].append(_dispatch(line.strip("\n"), columns, f"{name} line {number}"))
    if not any(tables):
        raise InputError(f"{name} has a QueryPool header, but no shader rows under it")
    samples = [sample for table in tables for sample in table]
    return Log(samples, backend=shaders.BACKEND_ID, calls=[table for table in tables if table])


def _is_row(line: str) -> bool:
    return bool(_SHADER_ROW.search(line)) or len(re.findall(_SIZE, line)) == 2


LOG_FORMAT = LogFormat("a QueryPool report", "QueryPool header", _is_header, _read, _is_row)
