"""Finds lines of the user's own script: the one that is running, and the one that made a value."""

import ast
import functools
import linecache
import re
import sys
import traceback

from passlight.events import Place
from passlight.explain.tracebacks import frame_at
from passlight.graphs.places import Frame, frames_of, is_framework

_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1).)*\1?""")
_parsed = functools.lru_cache(maxsize=4)(ast.parse)


def _is_own(file: str) -> bool:
    """Whether a file is the user's, and not a part of an installed package."""
    return not is_framework(file) and "-packages/" not in file and not file.startswith("<")


def _line(file: str, line: int | None) -> Place:
    """The place of a line, without its quoted text, which may be a prompt."""
    code = _QUOTED.sub('"…"', linecache.getline(file, line or 0).strip())
    return Place(model_file=file, model_line=line, model_code=code or None)


def _running_frames() -> list[Frame]:
    """The frames that are running, outermost first, without passlight's own."""
    stack = traceback.walk_stack(sys._getframe())
    return [
        frame_at(frame, line)
        for frame, line in reversed(list(stack))
        if not frame.f_globals.get("__name__", "").startswith("passlight.")
    ]


def own_line(inner: Place | None = None) -> Place | None:
    """The innermost line of the user's own code that is running, or that led to `inner`."""
    frames = [*_running_frames(), *(frames_of(inner) if inner else ())]
    own = [frame for frame in frames if _is_own(frame.file)]
    return _line(own[-1].file, own[-1].line) if own else None


def line_behind(place: Place) -> Place | None:
    """The user's own line behind a failure, if its place is in a library or is not known."""
    return None if place.model_file and _is_own(place.model_file) else own_line(place)


def _spans(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.Module) or node.lineno <= line <= node.end_lineno  # type: ignore[attr-defined]


def _nodes_of_scope(tree: ast.Module, line: int) -> list[ast.AST]:
    """Lists the nodes of the innermost scope around a line, without those of nested scopes."""
    scopes = (node for node in ast.walk(tree) if isinstance(node, _SCOPES))
    *_, innermost = (scope for scope in scopes if _spans(scope, line))
    nodes: list[ast.AST] = [innermost]
    for node in nodes:
        nodes += (one for one in ast.iter_child_nodes(node) if not isinstance(one, _SCOPES))
    return nodes


def _variable_in(value: ast.expr | None) -> str | None:
    """Returns the one variable that an argument passes, as `x`, `(x,)` and `list(x)` all do."""
    match value:
        case ast.Name(name):
            return name
        case ast.Tuple([only]) | ast.List([only]) | ast.Call(ast.Name("list" | "tuple"), [only]):
            return _variable_in(only)
    return None


def _assignment(tree: ast.Module, variable: str | None, line: int) -> ast.stmt | None:
    """Finds the statement that last set a variable before `line`, in the scope of that line."""

    def sets_it(statement: ast.stmt) -> bool:
        targets = (one for one in ast.iter_child_nodes(statement) if isinstance(one, ast.expr))
        names = (name for one in targets for name in ast.walk(one) if isinstance(name, ast.Name))
        return any(name.id == variable and isinstance(name.ctx, ast.Store) for name in names)

    statements = (node for node in _nodes_of_scope(tree, line) if isinstance(node, ast.stmt))
    earlier = (one for one in statements if one.lineno < line and sets_it(one))
    return max(earlier, key=lambda statement: statement.lineno, default=None)


def _last_return(tree: ast.Module, value: ast.expr | None) -> ast.Return | None:
    """Finds what a function of this file returns, if `value` is no more than a call of one."""
    match value:
        case ast.Tuple([only]) | ast.List([only]):
            return _last_return(tree, only)
        case ast.Call(ast.Name(name)):
            for function in tree.body:
                if isinstance(function, ast.FunctionDef) and function.name == name:
                    last = function.body[-1]
                    return last if isinstance(last, ast.Return) else None
    return None


def _making_line(tree: ast.Module, value: ast.expr, line: int) -> int | None:
    """The line that made a value, through one of the file's own functions if it came from one."""
    assignment = _assignment(tree, _variable_in(value), line)
    returned = _last_return(tree, getattr(assignment, "value", value))
    if returned is not None:
        assignment = _assignment(tree, _variable_in(returned.value), returned.lineno) or returned
    return assignment.lineno if assignment else None


def _argument_line(callees: tuple[str, ...], position: int) -> Place | None:
    """The line that made an argument of the call that is running, or else the line of that call.

    The call is one to a function whose name ends with one of `callees`.
    """
    place = own_line()
    if place is None or place.model_file is None or (line := place.model_line) is None:
        return None
    try:
        tree = _parsed("".join(linecache.getlines(place.model_file)))
    except (SyntaxError, ValueError):
        return place
    for call in (node for node in _nodes_of_scope(tree, line) if isinstance(node, ast.Call)):
        if _spans(call, line) and ast.unparse(call.func).endswith(callees):
            value = next(iter(call.args[position:]), None)
            if value is not None and (made := _making_line(tree, value, line)):
                return _line(place.model_file, made)
    return place


def examples_line() -> Place | None:
    """The line that made the examples of the running export."""
    return _argument_line(("export",), 1)


def module_line() -> Place | None:
    """The line that made the module of the running export."""
    return _argument_line(("export",), 0)


def inputs_line() -> Place | None:
    """The line that made the inputs of the running execution."""
    return _argument_line(("execute", "forward", "run_method"), -1)
