"""Reads all that a program's file says of itself, and keeps it as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from passlight.readers import containers, plans, pte, storage
from passlight.readers.containers import ByteSource
from passlight.readers.plans import BlobReader, Plan
from passlight.store.parts import FilePart, WeightName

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
    external: Mapping[str, int]
    """The bytes of each weight that must come from a `.ptd` file, by its key."""
    keys: Sequence[str]
    """The keys of the named data that the file holds."""
    constants: Mapping[str, Sequence[object]]
    """What each method returns that takes nothing and computes nothing."""
    test_cases: Mapping[str, int]
    """How many a bundle has for each method."""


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
            external=storage.external_weights(file, method_plans),
            keys=[entry["key"] for entry in file.root["named_data"]],
            constants={plan.name: _returned(file, plan) for plan in constant},
            test_cases={suite["method_name"]: len(suite["test_cases"]) for suite in suites},
        )
