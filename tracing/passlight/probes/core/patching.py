"""Wraps the targets of a patch table with watchers, and restores them."""

import contextlib
import functools
import inspect
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, Protocol, TypeVar

import wrapt

T = TypeVar("T")
R = TypeVar("R")


class Call:
    """One call of a patched target. A watcher may replace its function, arguments or result."""

    __slots__ = ("args", "error", "function", "kwargs", "name", "result")

    def __init__(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.name = name
        self.function: Callable[..., Any] = function
        self.args: tuple[Any, ...] = args
        self.kwargs = kwargs
        self.result: Any = None
        self.error: BaseException | None = None

    def argument(self, position: int, *names: str) -> Any:
        """The argument at `position`, or else under one of `names`, or else the first keyword."""
        if position < len(self.args):
            return self.args[position]
        return next(
            (self.kwargs[name] for name in names or self.kwargs if name in self.kwargs), None
        )


Watch = Generator[None, None, None]
Watcher = Callable[[Any, Call], Watch]
"""Runs up to its one `yield` before the target and on from there after it, even if it raised.
A watcher that returns without yielding sits the call out."""
Attend = Callable[[Callable[[Any], None]], None]


@dataclass(frozen=True, eq=False)
class Patch:
    probe: str
    module: str
    target: str
    """`function` or `Class.method`."""
    watcher: Watcher
    subclasses: bool = False
    """Also wrap the method wherever a subclass defines it, now or later."""
    optional: bool = False
    """Some supported versions lack it, so its absence is no news."""
    topics: tuple[str, ...] = ("error",)
    shortcut: Callable[[str, Any, Any], Any] | None = None
    """For a hot target. Given its name, itself and its watched form, makes the wrapper to use."""


class Owner(Protocol):
    """What watchers get as their first argument."""

    own_ns: int

    def fault(self, probe: str, error: Exception) -> None: ...

    def missing(self, probe: str, reason: str) -> None: ...


# Wrappers outlive a session when a script has bound them by name, so they look it up each time.
_live: "Patcher | None" = None


def hide_frame(error: BaseException) -> None:
    """Leaves the wrapper out, so that the traceback is the one that the user would have had."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def attendant(probe: str) -> Attend:
    """Does a shortcut's rarer work as a watcher's is done: given the owner, timed and guarded.

    Like a watcher, it stays with the session that is live now, even if that ends mid-call.
    """
    patcher = _live

    def attend(work: Callable[[Any], None]) -> None:
        if patcher is not None and probe not in patcher.off:
            patcher.guarded(probe, work, patcher.owner)

    return attend


def _advance(watch: Watch) -> Watch | None:
    return watch if next(watch, False) is None else None


def _wrapper(patch: Patch, name: str, function: Any) -> Any:
    def watched(*args: Any, **kwargs: Any) -> Any:
        patcher, watch = _live, None
        call = Call(name, function, args, kwargs)
        if patcher is not None and patch.probe not in patcher.off:
            watch = patcher.guarded(patch.probe, _advance, patch.watcher(patcher.owner, call))
        if watch is None:
            # A watcher that met a fault may have changed the call already.
            call = Call(name, function, args, kwargs)
        try:
            call.result = call.function(*call.args, **call.kwargs)
        except BaseException as error:
            hide_frame(error)
            call.error = error
            raise
        finally:
            if patcher is not None and watch is not None:
                patcher.guarded(patch.probe, _advance, watch)
            call.error = None
        return call.result

    wrapper = patch.shortcut(name, function, watched) if patch.shortcut else watched
    return functools.wraps(function)(wrapper)


def watched(patch: Patch, function: Any, name: str) -> Any:
    """`function` under `patch`'s watcher, for a callable that no table can name ahead of time."""
    wrapper = _wrapper(patch, name, function)
    wrapper.__passlight__ = (wrapper, function)
    return wrapper


def original(value: Any) -> Any:
    """What one of our wrappers stands for; anything else is returned as it is."""
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    mark = vars(function).get("__passlight__") if inspect.isfunction(function) else None
    # `functools.wraps` copies the mark onto other people's wrappers.
    return mark[1] if mark and mark[0] is function else value


def is_wrapper_frame(frame: FrameType) -> bool:
    return frame.f_globals is globals()


def _family(base: type) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in subclasses:
        yield from _family(subclass)


def _namespaces() -> Iterator[dict[str, Any]]:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Plain attribute access would make a lazy module load itself.
            yield object.__getattribute__(module, "__dict__")
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_globals
        frame = frame.f_back


def _rebind(replacements: dict[int, Any]) -> None:
    """Swaps functions wherever `from module import name` has copied them."""
    for namespace in _namespaces() if replacements else ():
        if not replacements.keys().isdisjoint(map(id, list(namespace.values()))):
            for name, value in list(namespace.items()):
                if id(value) in replacements:
                    namespace[name] = replacements[id(value)]


class Patcher:
    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.off: set[str] = set()
        self._undo = contextlib.ExitStack()
        self._functions: list[Any] = []

    def guarded(self, probe: str, work: Callable[[T], R], argument: T) -> R | None:
        began = time.perf_counter_ns()
        try:
            return work(argument)
        except Exception as error:
            self.owner.fault(probe, error)
            self.off.add(probe)
            return None
        finally:
            self.owner.own_ns += time.perf_counter_ns() - began

    def install(self, patches: Iterable[Patch]) -> None:
        """Patches each module now if it is loaded, and otherwise as soon as it is."""
        global _live
        _live = self
        for patch in patches:
            wrapt.register_post_import_hook(functools.partial(self._apply, patch), patch.module)
        _rebind({id(original(wrapper)): wrapper for wrapper in self._functions})

    def uninstall(self) -> None:
        global _live
        _live = None
        self._undo.close()
        _rebind({id(wrapper): original(wrapper) for wrapper in self._functions})

    def _apply(self, patch: Patch, module: ModuleType) -> None:
        if _live is not self:
            return
        class_name, _, name = patch.target.rpartition(".")
        try:
            owner: Any = getattr(module, class_name) if class_name else module
            if patch.subclasses:
                self._wrap_family(patch, owner, name)
            elif class_name:
                self._wrap_method(patch, owner, name)
                self._undo.callback(self._restore, [owner], name)
            else:
                self._functions.append(watched(patch, getattr(module, name), name))
                setattr(module, name, self._functions[-1])
        except (AttributeError, KeyError, TypeError):
            if not patch.optional:
                self.owner.missing(patch.probe, f"{patch.module} has no {patch.target}")

    @staticmethod
    def _wrap_method(patch: Patch, owner: type, name: str) -> None:
        raw = vars(owner)[name]
        decorated = isinstance(raw, staticmethod | classmethod)
        wrapper = _wrapper(patch, name, raw.__func__ if decorated else getattr(owner, name))
        wrapper.__passlight__ = (wrapper, raw)
        setattr(owner, name, type(raw)(wrapper) if decorated else wrapper)

    @staticmethod
    def _restore(owners: Iterable[type], name: str) -> None:
        for owner in owners:
            if name in vars(owner) and original(vars(owner)[name]) is not vars(owner)[name]:
                setattr(owner, name, original(vars(owner)[name]))

    def _wrap_family(self, patch: Patch, base: Any, name: str) -> None:
        def wrap(cls: type) -> None:
            raw = vars(cls).get(name)
            is_method = inspect.isfunction(raw) or isinstance(raw, staticmethod | classmethod)
            if is_method and original(raw) is raw:
                self._wrap_method(patch, cls, name)

        previous = vars(base).get("__init_subclass__")

        def on_subclass(cls: Any, /, **kwargs: Any) -> None:
            inner = previous.__get__(None, cls) if previous else super(base, cls).__init_subclass__
            inner(**kwargs)
            wrap(cls)

        for cls in _family(base):
            wrap(cls)
        base.__init_subclass__ = classmethod(on_subclass)
        if previous is None:
            self._undo.callback(delattr, base, "__init_subclass__")
        else:
            self._undo.callback(setattr, base, "__init_subclass__", previous)
        self._undo.callback(lambda: self._restore(_family(base), name))
