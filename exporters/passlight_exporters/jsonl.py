"""Writes spans and log records as JSON lines. Each is in the file before `export` returns."""

import errno
import logging
import os
from collections.abc import Callable

import orjson
from structlog.processors import JSONRenderer

from passlight_exporters.lines import Line
from passlight_exporters.sinks import SinkLogExporter, SinkSpanExporter
from passlight_exporters.values import Cleaner

DEFAULT_PATH = "events.jsonl"

_render = JSONRenderer(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE)


def _log_error(error: OSError) -> None:
    logging.getLogger(__name__).warning("JSON lines are being lost: %s", error)


class LineFile:
    """An append-only file. A line is one unbuffered write, so a crash keeps all before it.

    Before each write it checks that the descriptor is still this file's, and that the file is still
    at its path and no shorter. If not, it opens the path again.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        on_error: Callable[[OSError], None] = _log_error,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        """Opens the file. `on_restart` is called if it is later found emptied, moved or removed."""
        self._path = os.path.abspath(path)
        self._open()
        self._folder_mode = os.stat(os.path.dirname(self._path)).st_mode & 0o777
        self._on_error = on_error
        self._on_restart = on_restart
        self._torn = False
        self.lost = 0
        self.bytes_written = 0

    def __call__(self, line: Line) -> bool:
        """Appends a line. Returns False, and counts the line as lost, if the disk refuses it."""
        try:
            data = _render(None, "", line)
        except TypeError:
            data = _render(None, "", Cleaner()(line))
        assert isinstance(data, bytes)
        try:
            if self._torn:
                # The last write was cut short, so this line must begin on a new one.
                data = b"\n" + data
            self._write(data)
        except OSError as error:
            self.lost += 1
            if self.lost == 1:
                self._on_error(error)
            return False
        return True

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._stat = os.fstat(self._descriptor)
        self._least_size = self._stat.st_size

    def _is_open(self) -> bool:
        """Whether the descriptor is still this file's. A daemon may close it and reuse
        its number.
        """
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._stat)
        except OSError:
            return False

    def _is_intact(self) -> bool:
        """Whether the file is still at its path, and is no shorter than it was."""
        # Read first, since another thread may write in between.
        least_size = self._least_size
        try:
            status = os.stat(self._path)
        except PermissionError:
            # A server that has dropped its privileges can still write to what it had opened.
            return True
        except FileNotFoundError:
            return False
        return os.path.samestat(status, self._stat) and status.st_size >= least_size

    def _write(self, data: bytes) -> None:
        if not self._is_intact():
            os.makedirs(os.path.dirname(self._path), self._folder_mode, exist_ok=True)
            self.close()
            self._open()
            self._on_restart()
        elif not self._is_open():
            self._open()
        written = os.write(self._descriptor, data)
        self._least_size += written
        self.bytes_written += written
        self._torn = written != len(data)
        if self._torn:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        """Closes the file. A line that comes later opens it again."""
        if self._is_open():
            descriptor = self._descriptor
            self._descriptor = -1
            os.close(descriptor)


def _opened(target: LineFile | str | os.PathLike[str]) -> LineFile:
    if isinstance(target, LineFile):
        return target
    return LineFile(target)


class JsonLinesSpanExporter(SinkSpanExporter):
    """Appends a `span.end` line to a file for each span."""

    def __init__(self, target: LineFile | str | os.PathLike[str] = DEFAULT_PATH) -> None:
        super().__init__(_opened(target))


class JsonLinesLogExporter(SinkLogExporter):
    """Appends a line to a file for each log record."""

    def __init__(self, target: LineFile | str | os.PathLike[str] = DEFAULT_PATH) -> None:
        super().__init__(_opened(target))
