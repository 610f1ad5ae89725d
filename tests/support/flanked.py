"""A model whose one expression stands between two ops that no backend takes.

Each has a line of its own, so a record that blames a neighbour, or any fixed line, is caught.
"""

import runpy
from pathlib import Path

import torch

_library = torch.library.Library("flank", "DEF")
for _name in ("before", "after"):
    _library.define(f"{_name}(Tensor x) -> Tensor")
    _library.impl(_name, torch.clone, "CompositeExplicitAutograd")

_SOURCE = """import torch
import torch.nn.functional as F
{padding}
class Model(torch.nn.Module):
    def forward(m, x):
        x = torch.ops.flank.before(x)
        y = {expression}
        return torch.ops.flank.after(y)
"""


class Flanked:
    def __init__(self, expression, padding=0, **parts):
        self.path = Path("flanked.py").absolute()
        self.path.write_text(_SOURCE.format(expression=expression, padding="\n" * padding))
        self.line, self.code = 7 + padding, f"y = {expression}"
        self.module = runpy.run_path(str(self.path))["Model"]()
        for name, part in parts.items():
            setattr(self.module, name, part)

    def assert_lines(self, run, *records):
        """Each of `records` is on the expression's line, and the two flanks are on theirs."""
        for record in records:
            assert (record["model_file"], record["model_line"]) == (str(self.path), self.line)
            assert record["model_code"] == self.code
        for name, line in (("before", self.line - 1), ("after", self.line + 1)):
            assert run.one("op.fallback", op=f"flank.{name}.default")["model_line"] == line
