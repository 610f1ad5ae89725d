"""The handle by which a script finds, reads and checks its own run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from passlight import session, text
from passlight.compat.ipython import with_cell_names
from passlight.errors import InputError
from passlight.store import run_folder

if TYPE_CHECKING:
    from rich.text import Text


@dataclass(frozen=True)
class TracedRun:
    """A run's folder and trace id. Both are None if tracing is off."""

    folder: Path | None
    trace_id: str | None
    _block: str = field(default="", repr=False)
    _is_shared: bool = field(default=False, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def check(
        self,
        *,
        max_size: int | str | None = None,
        max_memory: int | str | None = None,
        max_fallbacks: int | None = None,
        max_partitions: int | None = None,
        max_latency: str | None = None,
        min_sqnr: float | str | None = None,
        min_agreement: float | str | None = None,
        fail_on: str | Sequence[str] = (),
        allow: str | Sequence[str] = (),
        program: int | str = "all",
    ) -> None:
        """Raises AssertionError, with the answer, where `passlight check` would exit 1.

        A size is bytes or text such as `"25MB"`, and a latency is text such as `"20ms"`.
        An agreement is a share, such as `0.9` or `"90%"`.
        `fail_on` and `allow` take the codes of rules. A wrong limit or code raises ValueError.
        `program` is read like `--program`.
        """
        from passlight.store.runs import OP_KINDS, Run
        from passlight.views.limits import Limits
        from passlight.views.programs import chosen
        from passlight.views.run_check import RunCheck

        __tracebackhide__ = True  # pytest then points at the test's own line.
        written = {
            "max_size": max_size,
            "max_memory": max_memory,
            "max_fallbacks": max_fallbacks,
            "max_partitions": max_partitions,
            "max_latency": max_latency,
            "min_sqnr": min_sqnr,
            "min_agreement": min_agreement,
        }
        codes = ([each] if isinstance(each, str) else each for each in (fail_on, allow))
        limits = Limits.parse(written, *codes)
        try:
            run = Run(self._readable_folder(), OP_KINDS, block=self._block)
        except InputError as error:
            raise AssertionError(f"Failed for lack of data: {error}.") from None
        run = chosen(run, str(program))
        answer = RunCheck.of(run, limits, is_open=session.is_open(self.folder, self._block))
        if answer.has_failed:
            raise AssertionError(str(answer))

    def why(
        self, *, program: int | str | None = None, method: str | None = None, all: bool = False
    ) -> str:
        """Returns what `passlight why` prints, with the same options, for the run so far.

        In a notebook, the run itself shows this answer. Raises ValueError if there is no run.
        """
        from passlight.reports import screen

        return with_cell_names(screen.as_text(self._answer(program, method, all)))

    def _answer(
        self, program: int | str | None = None, method: str | None = None, everything: bool = False
    ) -> "list[Text]":
        """Builds the lines of `why`, after a note on any earlier compiles that they leave out."""
        from passlight.reports.screen import line
        from passlight.reports.why import why_page
        from passlight.store.runs import OP_KINDS, Run
        from passlight.views.overview import Overview
        from passlight.views.programs import chosen

        run = Run(self._readable_folder(), OP_KINDS, block=self._block)
        run = chosen(run, None if program is None else str(program))
        overview = Overview.about(run, method, session.is_open(self.folder, self._block))
        note = [line((run.left_out, "dim"), width=None)] if run.left_out else []
        return [*note, *why_page(overview, everything)]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """Gives IPython the answer of `why`, as text and as HTML."""
        from passlight.reports import screen

        try:
            lines = self._answer()
        except InputError as error:
            lines = [screen.line(f"There is no answer: {error}.", width=None)]
        forms = {"text/plain": screen.as_text(lines), "text/html": screen.as_html(lines)}
        return {form: with_cell_names(answer) for form, answer in forms.items()}

    def records(self, event: str) -> list[dict[str, Any]]:
        """Returns the run's records of one event, such as `"op.fallback"`, as dictionaries.

        Records that later ones replace are left out. Raises ValueError if there is no run to read.
        """
        from passlight.store.named_records import records_named

        return records_named(self._readable_folder(), event, self._block)

    def _readable_folder(self) -> Path:
        if self.folder is None:
            raise InputError("tracing was off")
        if self._is_shared:
            raise InputError(
                "the block overlapped one in another thread or task, and shares its run"
            )
        running = session.current()
        if running is not None and session.is_open(self.folder, self._block):
            running.flush()
            if lost := running.lost_records:
                raise InputError(f"{text.plural(lost, 'record')} could not be written")
        if not run_folder.event_files(self.folder, self._block):
            raise InputError(f"{self.folder} was not kept; PASSLIGHT_EXPORT must include file")
        return self.folder


def handle_of(running: session.Session) -> TracedRun:
    """Returns a session's folder and trace id, for the script. This opens the run."""
    recorder = running.recorder
    with recorder.guard("recorder"):
        folder = recorder.folder
        run = recorder.identity
        return TracedRun(folder, f"{run.trace_id:032x}", run.block)
    return TracedRun(None, None)
