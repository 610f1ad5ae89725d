"""One process's tracing: builds the pipeline, installs the probes, flushes, and undoes it all."""

import atexit
import dataclasses
import functools
import importlib
import os
import random
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wrapt

from passlight import detached
from passlight.compat import otel
from passlight.compat.ipython import is_in_ipython
from passlight.delivery import courier
from passlight.delivery.outcome import failed, report_outcome
from passlight.errors import uncaught_exception
from passlight.events import ProcessDied, SpanDetails, SpanStart, codec
from passlight.observers.errors import uncaught
from passlight.observers.errors.exceptions import Failures
from passlight.observers.observer_table import OBSERVERS, numerics_observers
from passlight.observers.program import written_files
from passlight.probes import patch_table
from passlight.probes.core import wrappers
from passlight.probes.core.patching import Patcher
from passlight.probes.core.tracing import Tracing
from passlight.probes.runtime import endings, loading
from passlight.recorder import active, identity
from passlight.recorder.core import Recorder
from passlight.recorder.revision import vcs_attributes
from passlight.settings import PARENT, Settings, Verbosity
from passlight.store import apply_plans, children, deliveries, following, run_folder
from passlight_exporters.lines import Line, format_time

if TYPE_CHECKING:
    from passlight.delivery.host import HostForwarder
    from passlight.probes.compile.applying import Applier
    from passlight.recorder.pipeline import Pipeline
    from passlight.store.writing import RunWriter

_EXECUTORCH = ("executorch.exir", "executorch.extension.pybindings.portable_lib")
"""A script that imports one of these leaves a run, even if it gets no further."""


def _import_rich() -> None:
    """Imports rich without changing the state of `random`, from which that import draws."""
    if "rich.style" not in sys.modules:
        state = random.getstate()
        importlib.import_module("rich.style")
        random.setstate(state)


class Session:
    """One process's part of a run. Nothing is opened until its first record."""

    def __init__(
        self,
        settings: Settings,
        name: str | None = None,
        tracer_provider: Any = None,
        joining: identity.Identity | None = None,
    ) -> None:
        self.settings = settings
        self.provider = tracer_provider
        self._is_script = name is None
        """False for a run that is made of a file, which says nothing of any revision."""
        # The run folder is also the collectors' queue, so only the console can do without it.
        self._keep = settings.export != {"console"} or settings.verbose.wants("graph")
        run = joining or identity.fresh(name or identity.script_name(), settings, os.environ)
        if not joining and not self._keep:
            run = run.in_temporary_folder()
        self.recorder = Recorder(settings, run, self._connect)
        late_observers = None
        if settings.verbose.wants("numerics"):
            diagnoses = settings.verbose.wants("diagnose")
            late_observers = functools.partial(numerics_observers, diagnoses)
        self.tracing = Tracing(self.recorder, OBSERVERS, late_observers)
        self.explicit = False
        self.outer_parent = os.environ.get(PARENT)
        """What PASSLIGHT_PARENT held before this session."""
        self._writer: RunWriter | None = None
        self._host: HostForwarder | None = None
        self._closed = self._delivered = False

    def adopt(self, tracer_provider: Any) -> None:
        """Takes the host's TracerProvider after tracing has begun, unless one was given before."""
        self.provider = self.provider or tracer_provider
        if self._host is not None:
            self._host.given = self.provider

    def invite_children(self) -> None:
        """Sets the variable by which child processes join the run."""
        if not self.recorder.identity.joined:
            words = self.settings.verbose.text
            os.environ[PARENT] = self.recorder.identity.for_children(words, os.environ)

    def _root_start(self) -> SpanStart:
        """The start of the run's root span, as it will stand on the first line of the file."""
        recorder = self.recorder
        run = recorder.identity
        root = SpanStart(
            time=format_time(run.started),
            trace_id=f"{run.trace_id:032x}",
            span_id=f"{run.root_id:016x}",
            parent_span_id=f"{recorder.root_parent[1]:016x}" if recorder.root_parent else None,
            name=run.name,
            kind="run",
            hosted=recorder.root.host_ids is not None or None,
        )
        return codec.read_part(
            SpanStart, recorder.clean(codec.line_of(root) | codec.fields_of(recorder.root_details))
        )

    def _open_writer(self) -> "RunWriter | None":
        """Opens the events file in the run's folder, or a temporary one. None if it cannot."""
        from passlight.store.writing import RunWriter, make_run_folder

        def lost(error: OSError) -> None:
            recorder.cannot_write(recorder.identity.folder, error)

        recorder = self.recorder
        root = self._root_start()
        for run in (recorder.identity, recorder.identity.in_temporary_folder()):
            child_pid = os.getpid() if run.joined else None
            try:
                make_run_folder(run.folder, private=run.temporary)
                writer = RunWriter(
                    run.folder, child_pid, run.block, root, self.settings.max_size, lost
                )
            except OSError as error:
                refusal = error
            else:
                if run != recorder.identity:
                    outcome = f"recording in {run.folder} instead"
                    recorder.cannot_write(recorder.identity.folder, refusal, outcome)
                    recorder.identity = run
                return writer
        lost(refusal)
        return None

    def _describe_root(self, resource: dict[str, Any] | None) -> None:
        owner = self.recorder.identity.owner
        self.recorder.root_details = dataclasses.replace(
            self.recorder.root_details,
            resource=resource,
            pid=owner,
            interactive=self.explicit or is_in_ipython() or None,
            process_start=round(following.process_start(owner) or 0) or None,
        )

    def reserve(self) -> None:
        """Makes the run's folder and a first line, for a script that may die before any record.

        The run is not opened, since the script may yet set `OTEL_*` variables or a provider.
        """
        if not self.recorder.is_open and not self.recorder.identity.joined:
            self._describe_root(None)
            if writer := self._open_writer():
                writer.close()

    def _connect(self) -> "Pipeline":
        """Builds the pipeline to the run folder, the console and the host, at the first record."""
        _import_rich()
        otel.import_logs_sdk()
        from passlight.console import Console
        from passlight.delivery.host import HostForwarder
        from passlight.recorder.pipeline import Pipeline, make_resource
        from passlight_exporters.sinks import Sink, SinkLogExporter, SinkSpanExporter, both

        recorder = self.recorder
        revision = vcs_attributes() if self._is_script else {}
        resource = make_resource(recorder.identity.root_id, revision)
        self._describe_root(dict(resource.attributes))
        pipeline = Pipeline(resource, [recorder.prepare])
        recorder.host = self._host = HostForwarder(self.provider, recorder, _exit_first)
        self._host.attach(pipeline)
        if self.explicit and not recorder.identity.joined and (host := self._host.current()):
            recorder.nest_under(host)
        self._writer = self._open_writer()
        sink: Sink = self._write
        if "console" in self.settings.export:
            verbose = self.settings.verbose
            sink = both(sink, Console(verbose.filter is not None, verbose.wants("diagnose")))
        pipeline.add_exporters(SinkSpanExporter(sink), SinkLogExporter(sink))
        self._link_processes()
        return pipeline

    def _link_processes(self) -> None:
        """Ties this process to the run's others: its own children, and the courier."""
        recorder = self.recorder
        if recorder.identity.joined:
            children.note_start(recorder.identity.folder, os.getpid())
            # A forked worker skips exit handlers, but runs multiprocessing's finalizers.
            if utilities := sys.modules.get("multiprocessing.util"):
                utilities.Finalize(None, at_exit, exitpriority=-1000)
        elif PARENT in os.environ and self is _session:
            self.invite_children()
        if recorder.identity.block:
            return
        if self._writer and (self._writer.began_the_run or not recorder.identity.joined):
            courier.start(recorder.identity.folder, self.settings, recorder.identity.owner)

    def _write(self, line: Line) -> bool:
        if self._delivered:
            self._delivered = False
            self._note_undelivered("they came after the run's end")
        return self._writer is not None and self._writer(line)

    def _note_undelivered(self, why: str) -> None:
        state = failed(f"a collector ({why})")
        folder = self.recorder.identity.folder
        deliveries.save(folder, state)
        report_outcome(state, folder)

    def flush(self) -> None:
        """Writes the records that are pending, so that the script can read its run so far."""
        recorder = self.recorder
        self.tracing.flush()
        if not recorder.identity.joined:
            self._look_after_children()

    @property
    def lost_records(self) -> int:
        """How many of this session's records the disk has refused."""
        return self._writer.lost if self._writer else 0

    def _look_after_children(self) -> None:
        """Has the child processes write their statistics, and records each child that died."""
        recorder = self.recorder
        folder = recorder.folder
        block = recorder.identity.block
        with recorder.guard("endings"), recorder.at_root():
            for pid in children.that_died(folder, block):
                recorder.emit(ProcessDied(pid=pid))
                children.note_end(folder, pid)
            endings.collect_statistics(recorder, run_folder.child_files(folder, block))

    def _end_child(self, error: BaseException | None) -> None:
        """Ends a child's part of the run. Its records are whole, unless the disk refused some."""
        folder = self.recorder.folder
        if error is not None:
            self.tracing.state(Failures).uncaught(f"the process {os.getpid()}", error)
        if not self.lost_records:
            children.note_end(folder, os.getpid())
        if (state := deliveries.load(folder)) is not None and state.done:
            self._note_undelivered("this process outlived its run")

    def _end_children(self) -> None:
        """Settles the fate of each child. One that outlives the run has not died in it."""
        self._look_after_children()
        run = self.recorder.identity
        for pid in run_folder.child_files(run.folder, run.block):
            children.note_end(run.folder, pid)

    def close(self, error: BaseException | None = None, exiting: bool = False) -> bool:
        """Ends the run, and says whether collectors got all of it."""
        recorder = self.recorder
        if self._closed:
            return True
        self._closed = True
        self.tracing.close(exiting)
        run = recorder.identity
        has_news = error is not None or bool(run_folder.event_files(run.folder))
        if not recorder.is_open and (run.joined or not has_news):
            return True
        folder = recorder.folder
        if not run.joined:
            self._end_children()
        if self._writer is not None:
            self._writer.note_what_was_left_out()
        if self._writer is not None and not run.joined:
            recorder.root.add(SpanDetails(lines=self._writer.lines_due()))
        recorder.root.fail(error)
        recorder.root.add(SpanDetails(own_ns=self.tracing.own_ns))
        assert self._host is not None
        self._host.finish()
        if run.joined:
            self._end_child(error)
        elif not run.block:
            return self._end_run(folder, exiting)
        elif self._writer is not None:
            self._writer.close()
        return True

    def _end_run(self, folder: Path, exiting: bool) -> bool:
        """Prints the summary and waits for the courier. Says whether collectors got everything."""
        forwards = self.settings.export & courier.FORWARDS and not courier.is_disabled()
        has_courier = bool(forwards) or deliveries.load(folder) is not None
        if has_courier:
            courier.order_to_finish(folder)
        if "console" in self.settings.export:
            from passlight.console import print_summary

            with self.recorder.guard("summary"):
                print_summary(folder, self._keep, self.lost_records)
        if has_courier:
            self._delivered = courier.wait(folder, self.recorder.root_details.process_start or 0)
        if self._writer is not None and not exiting:
            self._writer.close()
        if not self._keep:
            shutil.rmtree(folder, ignore_errors=True)
            self._writer = None
        return self._delivered or not has_courier


_session: Session | None = None
_patcher: Patcher | None = None
_suspended: list[Session] = []
"""The sessions around the running `trace` block, the outermost first."""


def current() -> Session | None:
    """The session, or None while tracing is off. A session that waits for torch is started now."""
    active.current()
    return _session


def is_open(folder: Path | None, block: str) -> bool:
    """Whether this process is still recording that run, or that block of it."""
    runs = (each.recorder.identity for each in (*_suspended, _session) if each is not None)
    return any((run.folder, run.block) == (folder, block) for run in runs)


@functools.cache
def _applier() -> "Applier | None":
    """What makes the changes of `passlight apply`, if that runs this process."""
    if (plan := apply_plans.inherited(os.environ)) is None:
        return None
    from passlight.probes.compile.applying import Applier

    return Applier(plan)


def _switch_to(running: Session | None) -> None:
    """Restores every patched object, and then installs the patches of `running`, if given."""
    global _session, _patcher
    if _patcher is not None:
        _patcher.uninstall()
    _session = running
    _patcher = active.recorder = None
    if running is None:
        return
    active.recorder = running.recorder
    patches = [*patch_table.patches(), *uncaught.PATCHES, *written_files.PATCHES]
    wanted = [patch for patch in patches if any(map(running.recorder.wants, patch.topics))]
    if applier := _applier():
        wanted += applier.patches()
    _patcher = Patcher()
    _patcher.install(wanted, running.tracing)


def _reserve_run(_: object) -> None:
    if _session is not None:
        with _session.recorder.guard("recorder"):
            _session.reserve()


def start(settings: Settings, tracer_provider: Any = None, explicit: bool = False) -> Session:
    """Starts tracing in this process.

    With `explicit`, the run opens at once, under the host's current span if there is one.
    Otherwise it opens at the first record, and has a folder once ExecuTorch is imported.
    """
    parent, _ = identity.inherited(os.environ)
    joining = parent if parent and parent.owner != os.getpid() else None
    running = Session(settings, None, tracer_provider, joining)
    running.explicit = explicit
    running.invite_children()
    _switch_to(running)
    if explicit:
        _exit_first()
    else:
        for module in _EXECUTORCH:
            wrapt.register_post_import_hook(_reserve_run, module)
    return running


def start_block(outer: Session, verbose: Verbosity, tracer_provider: Any) -> Session:
    """Suspends a session for the length of a `trace` block, which gets a session of its own.

    The block records into the same run, but with its own verbosity, files and observers. So
    nothing that happened before the block has a say in what it records.
    """
    outer.flush()
    settings = dataclasses.replace(outer.settings, verbose=verbose)
    _ = outer.recorder.folder
    run = outer.recorder.identity.for_block(outer.recorder.current.ids)
    block = Session(settings, None, tracer_provider or outer.provider, run)
    block.invite_children()
    _suspended.append(outer)
    _switch_to(block)
    return block


def stop(error: BaseException | None = None) -> None:
    """Ends the running session, as failed if `error` is given.

    The session around a block then goes on. If there is none, every patched object is restored.
    """
    ending = _session
    if ending is None or _patcher is None:
        return
    _patcher.uninstall()
    try:
        ending.close(error)
    finally:
        _switch_to(_suspended.pop() if _suspended else None)
        if _session is None:
            atexit.unregister(at_exit)
        os.environ.pop(PARENT, None)
        if ending.outer_parent:
            os.environ[PARENT] = ending.outer_parent


def stop_all() -> None:
    """Ends the run, with every block that is open in it."""
    while _session is not None:
        stop()


def at_exit() -> None:
    """Ends the run. The patches stay: later exit handlers may still execute a program."""
    for running in (_session, *reversed(_suspended)):
        if running is not None:
            with running.recorder.guard("exit"):
                running.close(uncaught_exception(), exiting=True)


def _exit_first() -> None:
    """Makes our exit handler the first to run, while a host's provider is still up."""
    atexit.unregister(at_exit)
    atexit.register(at_exit)


def _joined_to(parent: Session) -> Session:
    """Returns the session that takes the place of a parent's in a forked child."""
    parent.recorder.abandoned = True
    joining = dataclasses.replace(parent.recorder.identity, joined=True)
    return Session(parent.settings, None, parent.provider, joining)


def _after_fork() -> None:
    """Gives a forked child a session of its own, which joins the parent's run."""
    global _session
    if detached.is_our_fork():
        # Nothing is traced in a worker of our own.
        wrappers.active = active.recorder = None
    if _session is None or _patcher is None or active.recorder is None:
        return
    _suspended[:] = map(_joined_to, _suspended)
    _session = _joined_to(_session)
    _patcher.hand_over(_session.tracing)
    active.recorder = _session.recorder
    loading.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
