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
    """One atom of a test, put into words."""

    words: str
    source: str
    is_comparison: bool
    dtype: str | None = None


@dataclass(frozen=True)
class _Site:
    """The tests that decide one `return`, and the assignments that come before it."""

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
    """Yields the statements that enclose `line`, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.ExceptHandler) and _covers(child, line):
            yield child
            yield from _path_to(child, line)
            return


def _anonymous_site(statement: ast.AST, function: str, line: int) -> _Site | None:
    """Finds what a generator expression or a lambda in this statement gives."""
    for inner in ast.walk(statement):
        if function == "<genexpr>" and isinstance(inner, ast.GeneratorExp) and _covers(inner, line):
            return _Site([(inner.elt, False)], [])
        if function == "<lambda>" and isinstance(inner, ast.Lambda) and _covers(inner, line):
            return _Site([(inner.body, False)], [])
    return None


def _tests_before(scope: ast.FunctionDef, path: list[ast.AST], line: int) -> list[Atom]:
    """Finds the tests that led to a `return False`, to which `path` leads from the function."""
    guards = [statement for statement in path if isinstance(statement, ast.If)]
    if guards:
        held = any(_covers(statement, line) for statement in guards[-1].body)
        return [(guards[-1].test, held)]
    # The `return False` ends the function, so every earlier way to say yes was passed by.
    branches = [s for s in scope.body if isinstance(s, ast.If) and s.lineno < line]
    return [(branch.test, False) for branch in branches if not _only_refuses(branch)]


def _return_site(path: list[ast.AST], line: int) -> _Site | None:
    """Finds what decides the `return` statement at the end of `path`."""
    scopes = [statement for statement in path if isinstance(statement, ast.FunctionDef)]
    if not scopes or not isinstance(path[-1], ast.Return) or path[-1].value is None:
        return None
    scope = scopes[-1]
    assignments = [n for n in ast.walk(scope) if isinstance(n, ast.Assign) and n.lineno < line]
    value = path[-1].value
    if isinstance(value, ast.Tuple):
        value = value.elts[0]
    if not isinstance(value, ast.Constant):
        return _Site([(value, False)], assignments)
    tests = _tests_before(scope, path[path.index(scope) :], line)
    if not (tests):
        return None
    return _Site(tests, assignments)


@functools.lru_cache(maxsize=1024)
def _site(file: str, function: str, line: int) -> _Site | None:
    """Finds, in the source, what made the function return False at this line."""
    tree = _tree(file)
    if tree is None or not (path := list(_path_to(tree, line))):
        return None
    return _anonymous_site(path[-1], function, line) or _return_site(path, line)


def _only_refuses(branch: ast.If) -> bool:
    """Says whether every `return` in the branch gives a false constant."""
    results = [node.value for node in ast.walk(branch) if isinstance(node, ast.Return)]
    return all(isinstance(result, ast.Constant) and not result.value for result in results)


def _is_presence_test(test: ast.expr) -> bool:
    """Says whether a test only makes it safe to read something, as `x is not None` does."""
    if not isinstance(test, ast.Compare):
        return False
    source = ast.unparse(test)
    return bool(re.search(r" is (not )?None$|^len\(\S*args\) [<>]| in \S*kwargs$", source))


def _assigned(name: ast.Name, site: _Site) -> ast.expr | None:
    """Finds the expression that the variable was last set to before the test."""
    for assignment in sorted(site.assignments, key=lambda statement: -statement.lineno):
        target = assignment.targets[0]
        first = target.elts[0] if isinstance(target, ast.Tuple) else target
        if isinstance(first, ast.Name) and first.id == name.id and assignment.lineno < name.lineno:
            return assignment.value
    return None


def _deciding_parts(test: ast.BoolOp, held: bool, names: Mapping[str, Any]) -> list[ast.expr]:
    """Picks the operands of an `and` or an `or` that decided it. Empty if that cannot be told."""
    all_were_needed = isinstance(test.op, ast.And) == held
    if all_were_needed:
        return [part for part in test.values if not _is_presence_test(part)] or test.values
    # One part was enough: the first known to have that value, or the only one that may.
    for part in test.values:
        if truth(part, names) is held:
            return [part]
    possible = [part for part in test.values if truth(part, names) is None]
    if len(possible) == 1:
        return possible
    return []


def _says_more_than_its_name(value: ast.expr, held: bool) -> bool:
    """Says whether to explain a variable by the expression that was assigned to it."""
    if isinstance(value, ast.Call):
        return not held
    if isinstance(value, ast.BoolOp) and isinstance(value.op, ast.And):
        return not any(map(_is_presence_test, value.values))
    return isinstance(value, ast.BoolOp | ast.Compare)


def _atoms(test: ast.expr, held: bool, site: _Site, names: Mapping[str, Any]) -> list[Atom]:
    """Splits `test` into the parts that gave it the truth value `held`, as far as is certain."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _atoms(test.operand, not held, site, names)
    if isinstance(test, ast.BoolOp) and (parts := _deciding_parts(test, held, names)):
        return [atom for part in parts for atom in _atoms(part, held, site, names)]
    if isinstance(test, ast.Name):
        value = _assigned(test, site)
        if value is not None and _says_more_than_its_name(value, held):
            return _atoms(value, held, site, names)
    return [(test, held)]


def _refusing_callee(
    at: Return, atoms: list[Atom], returns: Sequence[Return], explained_in: FrameType | None
) -> Return | None:
    """Picks the helper function whose refusal to follow next, if any.

    Where several helpers said no and one of them gave the reason, only that helper is followed.
    """
    called = [returned for returned in reversed(returns) if returned.caller is at.frame]
    refusing = [
        callee
        for expression, held in atoms
        if isinstance(expression, ast.Call | ast.BoolOp) and not held
        for callee in called
        if _covers(expression, callee.caller_line)
    ]
    is_explained_below = any(returned.frame is explained_in for returned in called)
    for callee in refusing:
        if callee.frame is explained_in:
            return callee
        if not _PREDICATE.match(callee.frame.f_code.co_name) and not is_explained_below:
            return callee
    return None


def _values(expression: ast.expr, names: Mapping[str, Any]) -> dict[str, str]:
    """Returns the largest parts of the expression that have a value worth showing."""
    if isinstance(expression, ast.Constant | ast.GeneratorExp | ast.Lambda):
        return {}
    source = ast.unparse(expression)
    is_test = isinstance(expression, ast.Compare) or is_type_test(expression)
    shown = None if is_test else show(evaluate(expression, names))
    if shown is not None:
        if source in _DULL_NAMES or source.endswith(shown):
            return {}
        return {source: shown}
    parts = [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]
    return {name: value for part in parts for name, value in _values(part, names).items()}


def _quoted(atom: Atom, names: Mapping[str, Any]) -> str:
    """Quotes an atom's source, with its truth value and the values of its parts."""
    expression, held = atom
    part_values = {} if isinstance(expression, ast.Name) else _values(expression, names)
    values = ", ".join(
        f"{name} is {shown}"
        for name, shown in part_values.items()
        if name != ast.unparse(expression)
    )
    return f"`{ast.unparse(expression)}` is {held}" + (f" ({values})" if values else "")


def _clause(atom: Atom, names: Mapping[str, Any], side: str | None) -> _Clause:
    """Words one atom, as a requirement where it can.

    `side` is `input` or `output`, if the check's name says which tensor it is about.
    """
    expression, held = atom
    source = ast.unparse(expression)
    if isinstance(expression, ast.Compare) and len(expression.ops) == 1:
        left = expression.left
        right = expression.comparators[0]
        subject = ast.unparse(left)
        actual = show(evaluate(left, names))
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
    """Says whether a test is only about which op the node is, by its target or that one's name.

    So is a list of nodes that are let through by name, if this node is not in it.
    """
    expression, held = atom
    if not isinstance(expression, ast.Compare):
        return False
    if ast.unparse(expression.left) == "node.name" and not held:
        return True
    op_name = getattr(getattr(names.get("node"), "target", None), "__name__", None)
    variables = (part for part in ast.walk(expression) if isinstance(part, ast.Name))
    texts = [value for name in variables if isinstance(value := evaluate(name, names), str)]
    sides = [expression.left, *expression.comparators]
    return op_name in texts or any(
        is_op(evaluate(side, names)) or "node.target" in ast.unparse(side) for side in sides
    )


def _dynamic_size(atoms: Sequence[Atom], names: Mapping[str, Any]) -> str | None:
    """Returns the symbolic size that made an `isinstance` test fail, if there is one."""
    for test, held in atoms:
        if is_type_test(test) and not held and is_symbolic(value := evaluate(test.args[0], names)):
            return str(value)
    return None


def _phrase(
    atoms: Sequence[Atom], clauses: Sequence[_Clause], names: Mapping[str, Any]
) -> tuple[str, bool]:
    """Words the atoms, and says whether the words are a requirement and not a quotation."""
    if len(clauses) <= 2 and all(clause.is_comparison for clause in clauses):
        return "; or ".join(clause.words for clause in clauses), True
    return ", and ".join(_quoted(atom, names) for atom in atoms[-3:]), False


def _condition(at: Return, atoms: Sequence[Atom], side: str | None) -> Condition:
    """Builds the condition from the atoms that decided one `return`."""
    names = at.variables
    # Parts that only pick out the op are no news beside one that is about its arguments.
    telling = [atom for atom in atoms if not _asks_which_op(atom, names)]
    clauses = [_clause(atom, names, side) for atom in telling or atoms]
    phrase, is_requirement = _phrase(telling or atoms, clauses, names)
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
    at = next((returned for returned in reversed(returns) if returned.frame.f_code is check), None)
    condition = None
    side = None
    while at is not None:
        code = at.frame.f_code
        site = _site(code.co_filename, code.co_name, at.line)
        if site is None:
            break
        side = side or next(iter(re.findall("input|output", code.co_name)), None)
        atoms = [atom for test in site.tests for atom in _atoms(*test, site, at.variables)]
        condition = _condition(at, atoms, side)
        # A frame that gave a reason has the last word, unless it only wraps another check.
        settled = at.frame is explained_in and bool(condition.values or condition.is_requirement)
        at = None if settled else _refusing_callee(at, atoms, returns, explained_in)
    return condition
