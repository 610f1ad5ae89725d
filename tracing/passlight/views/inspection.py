"""The view of a program's file: what it takes and gives, and what a runtime needs to run it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passlight import text
from passlight.backends.registry import backend_named
from passlight.explain.kernel_libraries import library_of
from passlight.graphs.dynamic_sizes import DynamicSize
from passlight.graphs.signatures import Signature
from passlight.graphs.tensors import layout_name
from passlight.readers.anatomy import Anatomy
from passlight.readers.plans import Plan
from passlight.readers.pte import Program, ProgramTensor
from passlight.store.parts import state_key
from passlight.store.sourcemap import SourceMap
from passlight.views.rows import Row


def operators(program: Program, method: str | None = None) -> list[str]:
    """Lists the kernels that the program calls, as `EXECUTORCH_SELECT_OPS_LIST` names them."""
    methods = (plan for name, plan in program.methods.items() if method in (None, name))
    return sorted({operator for method in methods for operator in method.operators})


def _range(size: DynamicSize, high: int) -> str:
    """Formats the range of a dynamic size, such as `4..128`."""
    # Export records 2 as the minimum of a size that has no lower bound, although 1 works too.
    if size.low <= 2:
        return f"..{high}"
    return f"{size.low * size.scale + size.offset}..{high}"


def _described(value: object, sizes: Sequence[DynamicSize] = ()) -> Row:
    """Returns the columns that describe an input, an output or a constant."""
    if not isinstance(value, ProgramTensor):
        return {"value": repr(value)}
    known = {size.dim: size for size in sizes}
    dims = [
        _range(known[dim], length) if dim in known else str(length)
        for dim, length in enumerate(value.sizes)
    ]
    layout = layout_name(value.dim_order)
    words = f"{value.dtype}[{', '.join(dims)}]"
    if value.dynamic and not known:
        words += " at most"
    if layout != "contiguous":
        words += f" {layout}"
    return {
        "value": words,
        "dtype": value.dtype,
        "sizes": list(value.sizes),
        "dynamic": value.dynamic,
        "layout": layout,
        "bytes": value.nbytes,
    }


def _named(position: int, count: int, names: Sequence[str]) -> Row:
    """Returns the columns that name one of `count` inputs or outputs."""
    if len(names) == count and names[position]:
        return {"name": str(position), "model_name": names[position]}
    return {"name": str(position)}


@dataclass(frozen=True)
class Inspection:
    """The facts about a program's file, with what its source map and nearby `.ptd` files add."""

    name: str
    anatomy: Anatomy
    source_map: SourceMap | None

    def _method_rows(self, plan: Plan, arenas: Sequence[int]) -> Iterator[Row]:
        """Yields the rows of one method's inputs, outputs, arenas and state."""
        sizes = self.source_map.dynamic_sizes.get(plan.name, ()) if self.source_map else ()
        demands = self.source_map.demands.get(plan.name) if self.source_map else None
        signature = demands.signature if demands else Signature()
        for position, index in enumerate(plan.inputs):
            own = [size for size in sizes if size.input == position]
            names = _named(position, len(plan.inputs), signature.inputs)
            yield {"section": "input", **names, **_described(plan.values[index], own)}
        for position, index in enumerate(plan.outputs):
            names = _named(position, len(plan.outputs), signature.outputs)
            yield {"section": "output", **names, **_described(plan.values[index])}
        for number, size in enumerate(arenas, 1):
            yield {"section": "arena", "name": str(number), "value": text.size(size), "bytes": size}
        for tensor in sorted(plan.state.values(), key=lambda tensor: -tensor.nbytes):
            known = self.anatomy.names.get(state_key(plan.name, tensor.planned_at or (0, 0)))
            name = tensor.name or (known.name if known else None)
            yield {"section": "state", "name": name, **_described(tensor)}

    def _program_rows(self, program: Program) -> Iterator[Row]:
        """Yields the rows of each method, and then those of the backends and kernels."""
        for plan in self.anatomy.plans:
            if (values := self.anatomy.constants.get(plan.name)) is not None:
                words = ", ".join(_described(value)["value"] for value in values)
                yield {
                    "section": "constant",
                    "method": plan.name,
                    "name": plan.name,
                    "value": words,
                }
            else:
                rows = self._method_rows(plan, program.methods[plan.name].arenas)
                yield from (row | {"method": plan.name} for row in rows)
        calls = sum((method.delegates() for method in program.methods.values()), Counter[str]())
        for backend, count in calls.items():
            needs = backend_named(backend).build_flags or "its own library"
            yield {
                "section": "backend",
                "name": backend,
                "value": text.plural(count, "call"),
                "needs": needs,
            }
        for operator in operators(program):
            yield {"section": "kernel", "name": operator, "needs": library_of(operator).value}

    def _data_row(self) -> Row:
        """Returns the row about the weights that are stored outside the program."""
        external = self.anatomy.external
        demands = self.source_map.demands.values() if self.source_map else ()
        written = [name for demand in demands for name in demand.data_files]
        files = list(self.anatomy.data_files) or list(dict.fromkeys(written))
        lacking = len(self.anatomy.absent_weights)
        stored = sum(part.bytes for part in self.anatomy.data_parts if part.kind == "weight")
        words = f"{text.plural(len(external), 'weight')} ({text.size(stored)})"
        if lacking > 0:
            words += f"; {lacking} are in no file beside it"
        name = text.some(files, 3) or "a .ptd file"
        return {
            "section": "data",
            "name": name,
            "value": words,
            "bytes": stored,
            "needs": "data_path",
        }

    def _weight_rows(self) -> Iterator[Row]:
        """Yields a row for each weight, the largest first."""
        weights = (part for part in self.anatomy.shipped_parts if part.kind == "weight")
        for part in sorted(weights, key=lambda part: -part.bytes):
            value = text.size(part.bytes)
            if part.sizes is not None:
                value += f" {part.dtype}{list(part.sizes)}"
            if part.backend:
                value += f", for {part.backend}"
            row = {"section": "weight", "name": part.name, "value": value}
            yield row | {"dtype": part.dtype, "sizes": part.sizes, "bytes": part.bytes}

    def rows(self) -> list[Row]:
        """Returns every fact about the file, one in each row."""
        anatomy = self.anatomy
        rows: list[Row] = []
        if anatomy.program:
            rows += self._program_rows(anatomy.program)
        if anatomy.external:
            rows.append(self._data_row())
        for method, count in anatomy.test_cases.items():
            rows.append({"section": "tests", "name": method, "value": text.plural(count, "case")})
        return [*rows, *self._weight_rows()]
