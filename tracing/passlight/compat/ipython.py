"""Asks IPython, if it is running the script, about its cells."""

import builtins
import linecache
import os
import sys


def is_in_ipython() -> bool:
    """Whether a notebook's kernel or IPython's shell is running the script's code."""
    return hasattr(builtins, "__IPYTHON__")


def with_cell_names(answer: str) -> str:
    """Replaces the made-up file name of each cell with the cell's own, such as `In[3]`."""
    shell = sys.modules["IPython"].get_ipython() if is_in_ipython() else None
    if shell is None:
        return answer
    for file in list(linecache.cache):
        if named := shell.compile.format_code_name(file):
            answer = answer.replace(os.path.basename(file), named[1])
    return answer
