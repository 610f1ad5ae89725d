"""Finds the condition that made a check say no, and words it with its values.

Most of a partitioner's checks return False and say nothing. While one runs, every function that
returns False is noted with its frame. Afterwards the source of that `return` is parsed, to find the
test that led to it. The test is split at `and`, `or` and `not`, and the frame's variables show
which part decided. If that part is a call which itself returned False, the search goes on inside
it.

No code of the check is run again, so reading a condition can have no effect.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from passlight.explain.expressions import evaluate, is_op, show, truth

Atom = tuple[ast.expr, bool]
"""An expression with no `and`, `or` or `not` at its top, and the truth value that it had."""

# What the left side must be, given that the comparison was false and given that it was true.
_DEMANDS: dict[type, tuple[str, str]] = {
    ast.Eq: ("must be", "must not be"),
    ast.NotEq: ("must not be", "must be"),
    ast.Is: ("must be", "must not be"),
    ast.IsNot: ("must not be", "must be"),
    ast.Lt: ("must be below", "must be at least"),
    ast.LtE: ("must be at most", "must be above"),
    ast.Gt: ("must be above", "must be at most"),
    ast.GtE: ("must be at least", "must be below"),
    ast.In: ("must be one of", "must not be one of"),
    ast.NotIn: ("must not be one of", "must be one of"),
}
# `is_param(x)` says more by its name than by its insides; `is_supported(x)` does not.
_PREDICATE = re.compile(r"_?(is|has)_(?!.*(support|valid|compatible))")
_DULL_NAMES = frozenset(("self", "cls", "node", "ep", "submodules"))


@dataclass(frozen=True)
class Return:
    """A function, or a generator's item, that gave False while a check ran."""

    frame: FrameType
    line: int
    caller: FrameType | None
    caller_line: int
    snapshot: Mapping[str, Any] | None
    """A generator's variables, which change after it yields. A function's stay in its frame."""

    @property
    def variables(self) -> Mapping[str, Any]:
        """Every name that the returning code could see."""
        return {**self.frame.f_globals, **(self.snapshot or self.frame.f_locals)}


@dataclass(frozen=True)
class Condition:
    """The condition in a check's source that made it say no."""

    phrase: str
    """Such as `stride is 2, must be 1`."""
    source: str
    """The check's own expressions that the phrase is about, such as `stride != 1`."""
    values: dict[str, str]
    """The value of each part of those, by its source."""
    dtype: str | None
    """The dtype of the op's input or output, if that is what the check objected to."""
    file: str
    line: int
    is_comparison: bool
    about_op: bool
    """Whether all it asks is which op the node is."""


@dataclass(frozen=True)
class _Clause:
    """One atom in words."""

    words: str
    source: str
    is_comparison: bool
    dtype: str | None = None


@dataclass(frozen=True)
class _Site:
    """What decides one `return`, and the statements around it."""

    tests: list[Atom]
    assignments: list[ast.Assign]


@functools.lru_cache(maxsize=64)
def _tree(file: str) -> ast.Module | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None


def _covers(node: Any, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= node.end_lineno)


def _path_to(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The statements that enclose `line`, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler) and _covers(child, line):
            yield child
            yield from _path_to(child, line)
            return


@functools.lru_cache(maxsize=1024)
def _site(file: str, function: str, line: int) -> _Site | None:
    path = list(_path_to(tree, line)) if (tree := _tree(file)) else []
    if path and function in ("<genexpr>", "<lambda>"):
        for inner in ast.walk(path[-1]):
            if (
                isinstance(inner, ast.GeneratorExp)
                and function == "<genexpr>"
                and _covers(inner, line)
            ):
                return _Site([(inner.elt, False)], [])
            if isinstance(inner, ast.Lambda) and function == "<lambda>" and _covers(inner, line):
                return _Site([(inner.body, False)], [])
    scopes = [index for index, each in enumerate(path) if isinstance(each, ast.FunctionDef)]
    if not scopes or not isinstance(path[-1], ast.Return) or path[-1].value is None:
        return None
    scope: Any = path[scopes[-1]]
    assignments = [n for n in ast.walk(scope) if isinstance(n, ast.Assign) and n.lineno < line]
    value = path[-1].value.elts[0] if isinstance(path[-1].value, ast.Tuple) else path[-1].value
    if not isinstance(value, ast.Constant):
        return _Site([(value, False)], assignments)
    guards = [each for each in path[scopes[-1] :] if isinstance(each, ast.If)]
    tests = [(each.test, any(_covers(inner, line) for inner in each.body)) for each in guards]
    if not tests:
        # A last `return False`: every earlier way to say yes was passed by.
        ifs = [each for each in scope.body if isinstance(each, ast.If) and each.lineno < line]
        tests = [(each.test, False) for each in ifs if not _only_refuses(each)]
    return _Site(tests, assignments) if tests else None


def _only_refuses(branch: ast.If) -> bool:
    results = [each.value for each in ast.walk(branch) if isinstance(each, ast.Return)]
    return all(isinstance(each, ast.Constant) and not each.value for each in results)


def _atoms(test: ast.expr, held: bool, site: _Site, names: Mapping[str, Any]) -> list[Atom]:
    """The parts of `test` that gave it the truth value `held`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _atoms(test.operand, not held, site, names)
    if isinstance(test, ast.BoolOp):
        parts = test.values
        if isinstance(test.op, ast.And) != held:
            # One part was enough: the first known to have that value, or any not known to lack it.
            known = [part for part in parts if truth(part, names) is held]
            parts = known[:1] or [part for part in parts if truth(part, names) is None] or parts
        return [atom for part in parts for atom in _atoms(part, held, site, names)]
    if isinstance(test, ast.Name):
        for assignment in sorted(site.assignments, key=lambda each: -each.lineno):
            target = assignment.targets[0]
            first = target.elts[0] if isinstance(target, ast.Tuple) else target
            if (
                isinstance(first, ast.Name)
                and first.id == test.id
                and assignment.lineno < test.lineno
            ):
                computed = isinstance(assignment.value, ast.BoolOp | ast.Compare)
                if computed or (isinstance(assignment.value, ast.Call) and not held):
                    return _atoms(assignment.value, held, site, names)
                break
    return [(test, held)]


def _refusing_callee(at: Return, atoms: list[Atom], returns: Sequence[Return]) -> Return | None:
    for expression, held in atoms:
        if isinstance(expression, ast.Call) and not held:
            for callee in reversed(returns):
                called_here = callee.caller is at.frame and _covers(expression, callee.caller_line)
                if called_here and not _PREDICATE.match(callee.frame.f_code.co_name):
                    return callee
    return None


def _values(expression: ast.expr, names: Mapping[str, Any]) -> dict[str, str]:
    """The largest parts of the expression that have a value worth showing."""
    if isinstance(expression, ast.Constant | ast.GeneratorExp | ast.Lambda):
        return {}
    source = ast.unparse(expression)
    shown = show(evaluate(expression, names)) if not isinstance(expression, ast.Compare) else None
    if shown is not None:
        return {} if source in _DULL_NAMES or source.endswith(shown) else {source: shown}
    parts = [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]
    return {name: value for part in parts for name, value in _values(part, names).items()}


def _clause(atom: Atom, names: Mapping[str, Any], side: str | None) -> _Clause:
    """`side` is `input` or `output`, if the check's name says which tensor it is about."""
    expression, held = atom
    source = ast.unparse(expression)
    if isinstance(expression, ast.Compare) and len(expression.ops) == 1:
        left, right = expression.left, expression.comparators[0]
        subject, actual = ast.unparse(left), show(evaluate(left, names))
        if actual is not None and not isinstance(left, ast.Constant):
            wanted = show(evaluate(right, names)) or ast.unparse(right)
            demand = _DEMANDS[type(expression.ops[0])][held]
            if side and subject.endswith("dtype"):
                return _Clause(f"{side} is {actual}, {demand} {wanted}", source, True, actual)
            return _Clause(f"{subject} is {actual}, {demand} {wanted}", source, True)
    if isinstance(expression, ast.Name | ast.Attribute):
        actual = show(evaluate(expression, names)) or str(held)
        return _Clause(f"{source} is {actual}, must be {not held}", source, True)
    values = ", ".join(f"{name} is {shown}" for name, shown in _values(expression, names).items())
    return _Clause(f"`{source}` is {held}" + (f" ({values})" if values else ""), source, False)


def _asks_which_op(atom: Atom, names: Mapping[str, Any]) -> bool:
    expression = atom[0]
    if not isinstance(expression, ast.Compare):
        return False
    sides = [expression.left, *expression.comparators]
    return any(is_op(evaluate(s, names)) or "node.target" in ast.unparse(s) for s in sides)


def deciding_condition(
    check: CodeType, returns: Sequence[Return], explained_in: FrameType | None
) -> Condition | None:
    """Follows the refusal down from `check`, through the helpers that said no."""
    at = next((each for each in reversed(returns) if each.frame.f_code is check), None)
    found, side = None, None
    while at is not None:
        code = at.frame.f_code
        site = _site(code.co_filename, code.co_name, at.line)
        if site is None:
            break
        side = side or next(iter(re.findall("input|output", code.co_name)), None)
        names = at.variables
        atoms = _atoms(*site.tests[-1], site, names)
        clauses = [_clause(atom, names, side) for atom in atoms]
        # Conditions that only pick out the op are no news beside one that is about its arguments.
        telling = [c for c, a in zip(clauses, atoms, strict=True) if not _asks_which_op(a, names)]
        worded = [clause for clause in telling if clause.is_comparison] or telling or clauses
        shown = worded[-2:]
        found = Condition(
            phrase="; or ".join(clause.words for clause in shown),
            source="; ".join(clause.source for clause in shown),
            dtype=next((clause.dtype for clause in shown if clause.dtype), None),
            values={k: v for expression, _ in atoms for k, v in _values(expression, names).items()},
            file=code.co_filename,
            line=atoms[0][0].lineno,
            is_comparison=worded[0].is_comparison,
            about_op=not telling,
        )
        # A frame that gave a reason has the last word, unless it only wraps another check.
        settled = at.frame is explained_in and bool(found.values or found.is_comparison)
        at = None if settled else _refusing_callee(at, atoms, returns)
    return found
