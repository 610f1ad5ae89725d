"""The script's line that made an argument of the running call."""

import os
import runpy

import pytest

from passlight.explain import script_lines
from tests.support.runs import write_script

PRELUDE = """
def load():
    net = 1
    net = net + 1  # packed
    return net

def prepare(x):
    return x + 1  # prepared

"""


@pytest.mark.parametrize(
    ("finder", "source", "mark"),
    [
        ("examples_line", "x = 1\nx = 2  # here\nfound = export(0, (x,))\nx = 3", "here"),
        ("examples_line", "found = export(0, (1, 2))  # here", "here"),
        ("module_line", "model = load()\nfound = export(model, ())", "packed"),
        ("module_line", "model = abs(1)  # here\nfound = export(model, ())", "here"),
        ("inputs_line", "given = (prepare(1),)\nfound = execute(list(given))", "prepared"),
        ("inputs_line", "for x in [1]:  # here\n    found = execute([x])", "here"),
    ],
)
def test_the_line_is_the_one_that_made_the_value(finder, source, mark):
    def find(*_):
        return getattr(script_lines, finder)()

    # The line that counts is the innermost of the user's own, so `find` poses as passlight's.
    find = type(find)(
        find.__code__, {**globals(), "__name__": "passlight.test"}, closure=find.__closure__
    )
    names = runpy.run_path(
        os.path.abspath(write_script(PRELUDE + source)), {"export": find, "execute": find}
    )
    assert names["found"].model_code.endswith(f"# {mark}")
