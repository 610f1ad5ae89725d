"""Words the commands that an answer suggests, so that each reads the run that the answer is of."""

import shlex

from passlight import text
from passlight.store.runs import Run


def command_on(run: Run, name: str, *arguments: str) -> str:
    """Returns a command to paste, such as `passlight graph RUN lowered`.

    Without its RUN, the command would read whichever run is the newest by then.
    """
    subject = text.path(run.program_file or run.folder)
    which = ["--program", run.wanted_program] if run.wanted_program else []
    return shlex.join(["passlight", name, subject, *which, *arguments])
