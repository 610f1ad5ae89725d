"""How a module of this package declares the private names that it reads."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class PrivateName:
    """A name that upstream may change without notice, and a way to find out whether it has.

    Attributes:
        name: The name as upstream spells it.
        used_for: What passlight needs it for, as `passlight doctor` shows it.
        holds: Tries the name on the installed version, for real and without the network.
    """

    name: str
    used_for: str
    holds: Callable[[], bool]
