"""Reads all that a program's file says of itself, and keeps it as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from passlight.readers import containers, plans, pte, storage
from passlight.readers.containers import ByteSource
from passlight.readers.plans import BlobReader, Plan
from passlight.store.parts import ABSENT_FILE, FilePart, WeightName

NamesFor = Callable[[pte.Program | None], Mapping[str, WeightName]]
"""Gives the names of a program's weights by their keys, as far as anyone knows them."""


@dataclass(frozen=True)
class Anatomy:
    """A `.pte`, a `.bpte` or a `.ptd` file."""

    size: int
    program: pte.Program | None
    """None for a file of weights."""
    plans: Sequence[Plan]
    parts: Sequence[FilePart]
    names: Mapping[str, WeightName]
    external: Mapping[str, FilePart]
    """Each weight that must come from a `.ptd` file, by its key."""
    named: Mapping[str, FilePart]
    """The named data that the file holds, by key."""
    constants: Mapping[str, Sequence[object]]
    """What each method returns that takes nothing and computes nothing."""
    test_cases: Mapping[str, int]
    """How many a bundle has for each method."""
    data_files: Mapping[str, "Anatomy"] = field(default_factory=dict)
    """The program's `.ptd` files that are at hand, by name."""

    def keys_in(self, data: "Anatomy") -> set[str]:
        """Returns the keys of this program's external weights that a `.ptd` file holds.

        Another model's file may have the same key, so the size or the shape must agree too.
        """
        shared = self.external.keys() & data.named.keys()
        return {key for key in shared if _is_alike(self.external[key], data.named[key])}

    @property
    def absent_weights(self) -> list[FilePart]:
        """The external weights that none of `data_files` holds."""
        held = {key for data in self.data_files.values() for key in self.keys_in(data)}
        return [
            replace(part, file=ABSENT_FILE)
            for key, part in self.external.items()
            if key not in held
        ]

    @property
    def data_parts(self) -> list[FilePart]:
        """The parts of the program's `.ptd` files, and the weights whose file is not at hand."""
        parts = []
        for name, data in self.data_files.items():
            own_keys = self.keys_in(data)
            for stored in data.parts:
                described = self.external[stored.key] if stored.key in own_keys else stored
                parts.append(replace(described, bytes=stored.bytes, file=name))
        return [*parts, *self.absent_weights]

    @property
    def shipped_parts(self) -> list[FilePart]:
        """The parts of all that a device needs: this file, and its `.ptd` files."""
        return [*self.parts, *self.data_parts]


def _is_alike(wanted: FilePart, stored: FilePart) -> bool:
    """Whether a stored weight can be the one that a program describes."""
    if wanted.bytes == stored.bytes:
        return True
    return bool(stored.sizes) and (wanted.dtype, wanted.sizes) == (stored.dtype, stored.sizes)


def _returned(file: containers.Container, plan: Plan) -> list[object]:
    """Lists a constant method's outputs. A small tensor is given as its elements."""
    outputs: list[object] = []
    for index in plan.outputs:
        value = plan.values[index]
        if isinstance(value, pte.ProgramTensor):
            outputs.append(plans.small_constant(file, value) or value)
        else:
            outputs.append(value)
    return outputs


def dissect(
    source: ByteSource,
    name: str,
    readers: Mapping[str, BlobReader],
    names_for: NamesFor,
    find_duplicates: bool,
) -> Anatomy:
    """Reads all that a file says of itself. Raises InputError, which calls the file `name`.

    The weights' bytes are read only to find duplicates.
    """
    with containers.corruption_in(name):
        file = containers.open_container(source, name, allow_weights=True)
        program = pte.program_in(file) if file.is_program else None
        method_plans = plans.plans_in(file, readers) if file.is_program else []
        names = names_for(program)
        extents = storage.extents_of(file, method_plans, names)
        if find_duplicates:
            parts = storage.with_duplicates(source, extents)
        else:
            parts = [extent.part for extent in extents]
        suites = file.bundle["method_test_suites"] if file.bundle else ()
        constant = (plan for plan in method_plans if not plan.steps and not plan.inputs)
        return Anatomy(
            size=len(source),
            program=program,
            plans=method_plans,
            parts=parts,
            names=names,
            external=storage.external_weights(file, method_plans, names),
            named=storage.named_weights(file),
            constants={plan.name: _returned(file, plan) for plan in constant},
            test_cases={suite["method_name"]: len(suite["test_cases"]) for suite in suites},
        )
