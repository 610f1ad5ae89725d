"""Lists the programs of a run, and narrows the run to one of them or to the latest compiles.

A record belongs to a program by its number, by its fingerprint, or through the spans around it.
Export and quantization come before any number is given, and belong to the lowerings that follow.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from passlight import text
from passlight.errors import InputError
from passlight.events import Event, Failure, Mismatch, ProgramWritten, RunWarning, Span
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns

ALL = "all"
LATEST = "latest"


@dataclass(frozen=True, eq=False)
class Program:
    """One lowering of a run, or one program that the run only loaded."""

    number: int
    spans: Sequence[Span]
    """The stages of its lowering, or else its loads."""
    files: Sequence[str]

    @property
    def model(self) -> str | None:
        """The class of its model, if that is known."""
        return next((span.model for span in self.spans if span.model), None)

    @property
    def fingerprints(self) -> set[str]:
        """The fingerprint of each `.pte` that was made of it."""
        return {span.fingerprint for span in self.spans if span.fingerprint}

    @property
    def label(self) -> str:
        """Its number, with its model and its file."""
        about = ", ".join(filter(None, [self.model, *self.files[:1]]))
        return f"{self.number} ({about})" if about else str(self.number)

    def replaces(self, earlier: "Program") -> bool:
        """Whether this compiles the same model again, and not for another file."""
        first, its_first = self.spans[0], earlier.spans[0]
        is_same_model = self.model is not None and self.model == earlier.model
        has_another_file = self.files and earlier.files and self.files != earlier.files
        got_somewhere = any(span.name != "to_edge" or span.status != "ok" for span in self.spans)
        is_later = first.process == its_first.process and start_ns(first) > start_ns(its_first)
        return is_same_model and is_later and got_somewhere and not has_another_file


def _lowered(run: Run) -> list[Program]:
    """Lists a run's lowerings. Those of several processes are numbered anew, in their order."""
    stages: dict[tuple[str, int], list[Span]] = defaultdict(list)
    for span in run.spans:
        if span.kind == "stage" and span.program is not None and not span.internal:
            stages[span.process, span.program].append(span)
    files = defaultdict(list)
    for written in run.events(ProgramWritten):
        files[written.process, written.program].append(written.file_name)
    has_one_process = len({process for process, _ in stages}) == 1
    programs = []
    for position, ((process, number), spans) in enumerate(stages.items(), 1):
        shown = number if has_one_process else position
        programs.append(Program(shown, spans, files[process, number]))
    return programs


def _loads_by_fingerprint(run: Run) -> dict[str, list[Span]]:
    loads = defaultdict(list)
    for span in run.spans:
        if span.kind == "load" and span.fingerprint and not span.internal:
            loads[span.fingerprint].append(span)
    return loads


def programs_of(run: Run) -> list[Program]:
    """Lists a run's lowerings in their order, and then the other programs that it loaded."""
    programs = _lowered(run)
    compiled = {fingerprint for program in programs for fingerprint in program.fingerprints}
    for fingerprint, spans in _loads_by_fingerprint(run).items():
        if fingerprint not in compiled:
            files = list(dict.fromkeys(span.file_name for span in spans if span.file_name))
            programs.append(Program(len(programs) + 1, spans, files))
    return programs


class _Owners:
    """Says which programs each record of a run is about."""

    def __init__(self, run: Run, programs: Sequence[Program]) -> None:
        self._run = run
        self._by_number: dict[tuple[str, int | None], set[Program]] = {}
        self._by_fingerprint: dict[str, set[Program]] = defaultdict(set)
        for program in programs:
            if program.spans[0].kind == "stage":
                self._by_number[program.spans[0].process, program.spans[0].program] = {program}
            for fingerprint in program.fingerprints:
                self._by_fingerprint[fingerprint].add(program)
        self._by_span: dict[str, set[Program]] = {}
        self._share_preparations()
        problems: list[Failure | Mismatch | RunWarning] = [*run.events(Failure)]
        problems += [*run.events(Mismatch), *run.events(RunWarning)]
        self._problems = {problem.problem_id: problem for problem in problems}

    def _scripts_stages(self) -> Iterator[Span]:
        """Yields the stages that the script called itself, in their order."""
        for span in self._run.spans:
            if span.kind == "stage" and all(
                outer.kind != "stage" for outer in self._run.ancestry(span)[:-1]
            ):
                yield span

    def _share_preparations(self) -> None:
        """Gives each export, or stage of quantizing, to the lowerings that were made of it.

        A failed one gets an empty set if the script has tried again, and otherwise gets no entry.
        """
        waiting: dict[object, list[Span]] = defaultdict(list)
        was_lowered = set()
        models: dict[str, str | None] = {}
        for span in self._scripts_stages():
            models[span.process] = span.model or models.get(span.process)
            model = span.process, models[span.process]
            for earlier in waiting[model]:
                if earlier.status != "ok" and earlier.name == span.name:
                    self._by_span[earlier.span_id] = set()
                elif earlier.status == "ok" and span.program is not None:
                    owners = self._by_span.setdefault(earlier.span_id, set())
                    owners |= self._by_number.get((span.process, span.program), set())
            if span.program is not None:
                was_lowered.add(model)
                continue
            if span.name == "export" and model in was_lowered:
                was_lowered.remove(model)
                waiting[model] = []
            waiting[model].append(span)

    def _own(self, event: Event) -> set[Program] | None:
        """Returns the programs that a record itself names."""
        fingerprint = getattr(event, "fingerprint", None)
        if event.program is not None and event.stage is not None:
            return self._by_number.get((event.process, event.program))
        if fingerprint in self._by_fingerprint:
            return self._by_fingerprint[fingerprint]
        return self._by_number.get((event.process, event.program)) or self._by_span.get(
            event.span_id
        )

    def of(self, event: Event) -> set[Program] | None:
        """Returns the programs that a record is about, or None if it is about the whole run."""
        event = self._problems.get(getattr(event, "problem_id", None) or "", event)
        span = self._run.span_of(event)
        around = reversed(self._run.ancestry(span)) if span else ()
        named = (self._own(record) for record in (event, *around))
        return next((owners for owners in named if owners is not None), None)


def _narrowed(run: Run, programs: Sequence[Program], kept: Collection[Program]) -> Run:
    owners = _Owners(run, programs)

    def is_kept(event: Event) -> bool:
        about = owners.of(event)
        return about is None or not about.isdisjoint(kept)

    return run.with_only(is_kept)


def _problems_in(run: Run) -> int:
    return len(run.events(Failure)) + len(run.events(Mismatch))


def latest_compiles(run: Run) -> Run:
    """Leaves out each compile, and each failed export, that the script has since done again."""
    programs = programs_of(run)
    kept = [one for one in programs if not any(other.replaces(one) for other in programs)]
    narrowed = _narrowed(run, programs, kept)
    parts = []
    if earlier := [str(program.number) for program in programs if program not in kept]:
        parts.append(f"program{'s' * (len(earlier) > 1)} {text.some(earlier, 6)}")
    if problems := _problems_in(run) - _problems_in(narrowed):
        parts.append(f"{text.plural(problems, 'earlier problem')}")
    if not parts:
        return run
    shown = text.some((f"program {program.label}" for program in kept), 3)
    narrowed.left_out = (
        f"Latest: {shown or 'no program yet'}. Left out: {' and '.join(parts)} (--program {ALL})."
    )
    return narrowed


def only_program(run: Run, wanted: str) -> Run:
    """Narrows a run to the program with this number or file's name. Raises InputError."""
    programs = programs_of(run)
    name = PurePath(wanted).name
    matches = [one for one in programs if wanted == str(one.number) or name in one.files]
    if not matches:
        known = text.some((program.label for program in programs), 9) or "none"
        raise InputError(f"there is no program {wanted}; this run has {known}")
    # A file that was written twice holds the later program.
    return _narrowed(run, programs, matches[-1:])


def with_programs_made_by(run: Run, span_ids: Collection[str | None]) -> Run:
    """Narrows a run to the programs that these spans serialized, if it has others too."""
    programs = programs_of(run)
    made = [one for one in programs if any(span.span_id in span_ids for span in one.spans)]
    return _narrowed(run, programs, made) if 0 < len(made) < len(programs) else run


def chosen(run: Run, wanted: str | None) -> Run:
    """Applies `--program`. Without it, a run that its script began shows the latest compiles.

    Such a run is often a notebook's, where the model has changed between two compiles.
    """
    if wanted == LATEST or (wanted is None and run.root is not None and run.root.interactive):
        return latest_compiles(run)
    if wanted is None or wanted == ALL:
        return run
    return only_program(run, wanted)
