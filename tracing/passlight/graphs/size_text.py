"""Rewrites sympy's text for a size, `(((-3) + (n//80))//2)`, as `(n // 80 - 3) // 2`."""

import ast
import re

_TYPE = re.compile(r"\w+\[[^\[\]]*\]")
"""Matches a tensor's type, such as `float32[1, s77, 8]`."""


class _Subtractions(ast.NodeTransformer):
    """Turns `-a + b` into `b - a`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        first = node.left
        is_negated = isinstance(first, ast.UnaryOp) and isinstance(first.op, ast.USub)
        if isinstance(node.op, ast.Add) and isinstance(first, ast.UnaryOp) and is_negated:
            return ast.BinOp(node.right, ast.Sub(), first.operand)
        return node


def _tidy(source: str) -> str:
    try:
        return ast.unparse(_Subtractions().visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, RecursionError):
        return source


def tidy_sizes(words: str) -> str:
    """Tidies one expression, or each tensor's type in a text. Any other text stays as it is."""
    if _TYPE.search(words):
        return _TYPE.sub(lambda match: _tidy(match[0]), words)
    return _tidy(words)
