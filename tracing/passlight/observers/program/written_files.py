"""Finds the file to which the script has written each program.

`save` and `write_to_file` name the file. A script that writes `buffer` itself does not, so its file
is looked for in the working folder and the folders inside that. A file counts only if it holds the
program.
"""

import collections
import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from passlight.compat.executorch import PROGRAM_MODULE
from passlight.errors import InputError
from passlight.events import Context, ProgramWritten, SpanDetails
from passlight.probes.compile.compile_steps import ExportStep, SerializeStep
from passlight.probes.core.calls import Call
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.readers import pte

_MOST_PROGRAMS = 32
"""Only so many programs are looked for, since a long process may write none of its own."""
_MOST_FOLDERS = 50
_MOST_ENTRIES = 500
"""No more than this many entries of one folder are looked at."""
_CLOCK_TICK = 2.0
"""The most seconds by which a file's time may lag behind the clock."""


@dataclass(frozen=True)
class _Unplaced:
    """A serialized program whose file has not been found yet."""

    fingerprint: str
    size: int
    made: float
    context: Context


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(itertools.islice(entries, _MOST_ENTRIES))
    return []


def _nearby_files() -> Iterator[Path]:
    """Yields the `.pte` files in the working folder, and in the folders directly inside it."""
    top = _entries(os.curdir)
    folders = [entry.path for entry in top if entry.is_dir()][:_MOST_FOLDERS]
    for entry in itertools.chain(top, *map(_entries, folders)):
        if entry.name.endswith(".pte") and entry.is_file():
            yield Path(entry.path)


def _holds(path: Path, program: _Unplaced) -> bool:
    with contextlib.suppress(OSError, InputError):
        status = path.stat()
        if status.st_size == program.size and status.st_mtime >= program.made - _CLOCK_TICK:
            return pte.read(path).fingerprint == program.fingerprint
    return False


class WrittenFiles(Observer):
    """Records each program's file, at the latest when the next compile may overwrite it."""

    NAME = "written_files"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.named: list[Path] = []
        """The files that the script has had ExecuTorch write since the last search."""
        self._unplaced = collections.deque[_Unplaced](maxlen=_MOST_PROGRAMS)

    def before(self, step: Step) -> None:
        if isinstance(step, ExportStep | SerializeStep):
            self.flush()

    def after(self, step: Step) -> None:
        if isinstance(step, SerializeStep) and (program := step.program) is not None:
            context = Context(program=self.recorder.context.program)
            self._unplaced.append(
                _Unplaced(program.fingerprint, program.size, time.time(), context)
            )

    def flush(self) -> None:
        """Looks for the file of each program that has none yet."""
        paths = [*self.named, *_nearby_files()] if self._unplaced else []
        self.named = []
        for program in list(self._unplaced):
            if path := next((path for path in paths if _holds(path, program)), None):
                self._unplaced.remove(program)
                self._record(program, path)

    def close(self, exiting: bool) -> None:
        self.flush()

    def _record(self, program: _Unplaced, path: Path) -> None:
        written = ProgramWritten(
            file_path=os.path.abspath(path), file_name=path.name, fingerprint=program.fingerprint
        )
        self.recorder.root.add(SpanDetails(file_name=path.name))
        with self.recorder.at_root(), self.recorder.inside(context=program.context):
            self.recorder.emit(written)


def _watch_write(tracing: Tracing, call: Call) -> Watch:
    """Notes the name of the file that `write_to_file` is given, if it has one."""
    name = getattr(call.argument(1, "open_file"), "name", None)
    if isinstance(name, str | os.PathLike):
        tracing.state(WrittenFiles).named.append(Path(name).absolute())
    yield


PATCHES = (
    Patch(
        WrittenFiles.NAME, PROGRAM_MODULE, "ExecutorchProgramManager.write_to_file", _watch_write
    ),
)
