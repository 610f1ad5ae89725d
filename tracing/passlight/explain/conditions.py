"""Finds the condition that made a check say no, and words it with its values.

Most of a partitioner's checks return False and say nothing. While one runs, every function that
returns False is noted with its frame. Afterwards the source of that `return` is parsed, to find the
test that led to it. The test is split at `and`, `or` and `not`, and the frame's variables show
which part decided. If that part is a call which itself returned False, the search goes on inside
it.

A requirement, such as `must be 1`, is stated only when it is certain which parts decided, and when
meeting it would get past this very test. Otherwise the test is quoted with its values.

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

from passlight.explain.expressions import evaluate, is_op, is_type_test, show, truth
from passlight.graphs.tensors import is_symbolic

Atom = tuple[ast.expr, bool]
"""A part of a test that is not split further, and the truth value that it had."""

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
    is_requirement: bool
    """Whether the phrase says what a value must be, as opposed to quoting the test."""
    about_op: bool
    """Whether all it asks is which op the node is."""
    dynamic_size: str | None = None
    """The symbolic size that stands where the test wants a number or a tensor."""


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
    """All of them had to come out as they did."""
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
    tests = [(each.test, any(_covers(inner, line) for inner in each.body)) for each in guards[-1:]]
    if not tests:
        # A last `return False`: every earlier way to say yes was passed by.
        ifs = [each for each in scope.body if isinstance(each, ast.If) and each.lineno < line]
        tests = [(each.test, False) for each in ifs if not _only_refuses(each)]
    return _Site(tests, assignments) if tests else None


def _only_refuses(branch: ast.If) -> bool:
    results = [each.value for each in ast.walk(branch) if isinstance(each, ast.Return)]
    return all(isinstance(each, ast.Constant) and not each.value for each in results)


def _is_presence_test(test: ast.expr) -> bool:
    """Such as `x is not None` or `len(args) >= 6`, which only make it safe to read something."""
    if not isinstance(test, ast.Compare):
        return False
    source = ast.unparse(test)
    return bool(re.search(r" is (not )?None$|^len\(\S*args\) [<>]| in \S*kwargs$", source))


def _assigned(name: ast.Name, site: _Site) -> ast.expr | None:
    """What the variable was last set to before the test."""
    for assignment in sorted(site.assignments, key=lambda each: -each.lineno):
        target = assignment.targets[0]
        first = target.elts[0] if isinstance(target, ast.Tuple) else target
        if isinstance(first, ast.Name) and first.id == name.id and assignment.lineno < name.lineno:
            return assignment.value
    return None


def _atoms(test: ast.expr, held: bool, site: _Site, names: Mapping[str, Any]) -> list[Atom]:
    """The parts of `test` that gave it the truth value `held`. What cannot be told stays whole."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _atoms(test.operand, not held, site, names)
    if isinstance(test, ast.BoolOp):
        parts = test.values
        if isinstance(test.op, ast.And) == held:
            parts = [part for part in parts if not _is_presence_test(part)] or parts
        else:
            # One part was enough: the first known to have that value, or the only one that may.
            known = [part for part in parts if truth(part, names) is held]
            parts = known[:1] or [part for part in parts if truth(part, names) is None]
            if len(parts) != 1:
                return [(test, held)]
        return [atom for part in parts for atom in _atoms(part, held, site, names)]
    if isinstance(test, ast.Name) and (value := _assigned(test, site)) is not None:
        is_computed = isinstance(value, ast.BoolOp | ast.Compare)
        is_guarded = isinstance(value, ast.BoolOp) and isinstance(value.op, ast.And)
        reads_an_argument = is_guarded and any(map(_is_presence_test, getattr(value, "values", ())))
        if (is_computed and not reads_an_argument) or (isinstance(value, ast.Call) and not held):
            return _atoms(value, held, site, names)
    return [(test, held)]


def _refusing_callee(
    at: Return, atoms: list[Atom], returns: Sequence[Return], explained_in: FrameType | None
) -> Return | None:
    """Where several helpers had to say no and one of them gave the reason, only it is followed."""
    called = [each for each in reversed(returns) if each.caller is at.frame]
    refusing = [
        callee
        for expression, held in atoms
        if isinstance(expression, ast.Call | ast.BoolOp) and not held
        for callee in called
        if _covers(expression, callee.caller_line)
    ]
    is_explained_below = any(each.frame is explained_in for each in called)
    for callee in refusing:
        if callee.frame is explained_in:
            return callee
        if not _PREDICATE.match(callee.frame.f_code.co_name) and not is_explained_below:
            return callee
    return None


def _values(expression: ast.expr, names: Mapping[str, Any]) -> dict[str, str]:
    """The largest parts of the expression that have a value worth showing."""
    if isinstance(expression, ast.Constant | ast.GeneratorExp | ast.Lambda):
        return {}
    source = ast.unparse(expression)
    is_test = isinstance(expression, ast.Compare) or is_type_test(expression)
    shown = None if is_test else show(evaluate(expression, names))
    if shown is not None:
        return {} if source in _DULL_NAMES or source.endswith(shown) else {source: shown}
    parts = [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]
    return {name: value for part in parts for name, value in _values(part, names).items()}


def _quoted(atom: Atom, names: Mapping[str, Any]) -> str:
    expression, held = atom
    found = {} if isinstance(expression, ast.Name) else _values(expression, names)
    values = ", ".join(
        f"{name} is {shown}" for name, shown in found.items() if name != ast.unparse(expression)
    )
    return f"`{ast.unparse(expression)}` is {held}" + (f" ({values})" if values else "")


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
    return _Clause(_quoted(atom, names), source, False)


def _asks_which_op(atom: Atom, names: Mapping[str, Any]) -> bool:
    expression = atom[0]
    if not isinstance(expression, ast.Compare):
        return False
    sides = [expression.left, *expression.comparators]
    return any(is_op(evaluate(s, names)) or "node.target" in ast.unparse(s) for s in sides)


def _dynamic_size(atoms: Sequence[Atom], names: Mapping[str, Any]) -> str | None:
    for test, held in atoms:
        if is_type_test(test) and not held and is_symbolic(value := evaluate(test.args[0], names)):
            return str(value)
    return None


def _condition(at: Return, atoms: Sequence[Atom], side: str | None) -> Condition:
    names = at.variables
    # Parts that only pick out the op are no news beside one that is about its arguments.
    telling = [atom for atom in atoms if not _asks_which_op(atom, names)]
    clauses = [_clause(atom, names, side) for atom in telling or atoms]
    is_requirement = len(clauses) <= 2 and all(clause.is_comparison for clause in clauses)
    if is_requirement:
        phrase = "; or ".join(clause.words for clause in clauses)
    else:
        phrase = ", and ".join(_quoted(atom, names) for atom in (telling or atoms)[-3:])
    return Condition(
        phrase=phrase,
        source="; ".join(clause.source for clause in clauses),
        dtype=next((clause.dtype for clause in clauses if clause.dtype), None),
        values={k: v for expression, _ in atoms for k, v in _values(expression, names).items()},
        file=at.frame.f_code.co_filename,
        line=atoms[0][0].lineno,
        is_requirement=is_requirement,
        about_op=not telling,
        dynamic_size=_dynamic_size(atoms, names) if len(atoms) == 1 else None,
    )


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
        atoms = [atom for test in site.tests for atom in _atoms(*test, site, at.variables)]
        found = _condition(at, atoms, side)
        # A frame that gave a reason has the last word, unless it only wraps another check.
        settled = at.frame is explained_in and bool(found.values or found.is_requirement)
        at = None if settled else _refusing_callee(at, atoms, returns, explained_in)
    return found
