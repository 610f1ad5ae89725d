import sys
from pathlib import Path

import pytest

from tests.support.runs import command, only_run

OPENS_A_RUN = "import passlight\nwith passlight.trace():\n    pass\n"


@pytest.mark.parametrize(
    ("words", "opened_in", "name"),
    [
        ("-m chat", "__init__.py", "chat"),
        ("-Wmodule -X utf8 -umchat.serve -m other", "__init__.py", "chat.serve"),
        ("-m chat", "__main__.py", "chat"),
        ("chat/", "__main__.py", "chat"),
        ("chat/serve.py -m other", "serve.py", "serve.py"),
    ],
)
def test_a_run_is_named_after_what_python_was_told_to_run(words, opened_in, name):
    Path("chat").mkdir()
    for file in ("__init__.py", "__main__.py", "serve.py"):
        Path("chat", file).write_text(OPENS_A_RUN if file == opened_in else "")
    assert command(sys.executable, *words.split()).returncode == 0
    assert only_run().one("span.end", kind="run")["name"] == name
