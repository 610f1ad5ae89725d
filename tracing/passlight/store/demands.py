"""What compiling knew of a method that a later failure to load or execute it may come down to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlight.events import Place, RunWarning
from passlight.events.codec import fields_of, read_part
from passlight.events.common import JsonObject
from passlight.graphs.dynamic_sizes import FixedSize, SizeGuard


@dataclass(frozen=True)
class Demands:
    """It is part of the source map, so that another process has it too."""

    fixed: Sequence[FixedSize] = ()
    guards: Sequence[SizeGuard] = ()
    warnings: Sequence[RunWarning] = ()
    """Those that foretell a failure to load."""
    data_files: Sequence[str] = ()
    """The `.ptd` files that hold weights of the program."""

    def as_json(self) -> JsonObject:
        """As it stands in the map's file."""
        return {
            "fixed": [vars(each) | {"place": fields_of(each.place)} for each in self.fixed],
            "guards": [vars(each) | {"place": fields_of(each.place)} for each in self.guards],
            "warnings": list(map(fields_of, self.warnings)),
            "data_files": list(self.data_files),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Demands":
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        fixed = [
            FixedSize(
                int(each["input"]),
                int(each["dim"]),
                int(each["size"]),
                read_part(Place, each["place"]),
                str(each.get("code", "size_fixed")),
            )
            for each in saved["fixed"]
        ]
        guards = [
            SizeGuard(str(each["test"]), read_part(Place, each["place"]))
            for each in saved["guards"]
        ]
        warnings = [read_part(RunWarning, each) for each in saved["warnings"]]
        return cls(fixed, guards, warnings, list(map(str, saved["data_files"])))
