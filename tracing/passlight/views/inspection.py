"""One screen on a program's file: what it takes and gives, and what a runtime needs for it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from passlight import text
from passlight.backends.registry import backend_named
from passlight.graphs.dynamic_sizes import DynamicSize
from passlight.graphs.tensors import layout_name
from passlight.readers.anatomy import Anatomy
from passlight.readers.plans import Plan
from passlight.readers.pte import Program, Tensor
from passlight.store.parts import state_key
from passlight.store.sourcemap import SourceMap
from passlight.views.rows import Row

_BUILT_IN = "built into every runtime"
_PORTABLE = "portable_ops_lib, or a library of your own for any that it lacks"
_LIBRARIES = {
    "executorch_prim": _BUILT_IN,
    "aten": _PORTABLE,
    "dim_order_ops": _PORTABLE,
    "quantized_decomposed": "quantized_ops_lib, -DEXECUTORCH_BUILD_KERNELS_QUANTIZED=ON",
    "llama": "custom_ops, -DEXECUTORCH_BUILD_KERNELS_LLM=ON",
    "torchao": "torchao's kernels, -DEXECUTORCH_BUILD_KERNELS_TORCHAO=ON",
}
_PRIMITIVES = ("aten::sym_", "aten::_local_scalar_dense")


def library_of(operator: str) -> str:
    """What brings a kernel into a runtime."""
    if operator.startswith(_PRIMITIVES):
        return _BUILT_IN
    return _LIBRARIES.get(operator.partition("::")[0], "a library of your own")


def operators(program: Program, method: str | None = None) -> list[str]:
    """The kernels that the program calls, as `EXECUTORCH_SELECT_OPS_LIST` names them."""
    methods = (each for name, each in program.methods.items() if method in (None, name))
    return sorted({operator for each in methods for operator in each.operators})


def _range(size: DynamicSize, high: int) -> str:
    """Export records 2 as the least of a size that has no lower bound, and 1 works too."""
    return f"{size.low * size.scale + size.offset}..{high}" if size.low > 2 else f"..{high}"


def _described(value: object, sizes: Sequence[DynamicSize] = ()) -> Row:
    if not isinstance(value, Tensor):
        return {"value": repr(value)}
    known = {each.dim: each for each in sizes}
    dims = [_range(known[dim], n) if dim in known else str(n) for dim, n in enumerate(value.sizes)]
    layout, words = layout_name(value.dim_order), f"{value.dtype}[{', '.join(dims)}]"
    if value.dynamic and not known:
        words += " at most"
    return {
        "value": words if layout == "contiguous" else f"{words} {layout}",
        "dtype": value.dtype,
        "sizes": list(value.sizes),
        "dynamic": value.dynamic,
        "layout": layout,
        "bytes": value.nbytes,
    }


@dataclass(frozen=True)
class Inspection:
    """A file, with what its source map and its neighbours add."""

    name: str
    anatomy: Anatomy
    source_map: SourceMap | None
    data_files: Mapping[str, int]
    """The `.ptd` files beside it, each with how many of its external weights that one has."""

    def _method_rows(self, plan: Plan, arenas: Sequence[int]) -> Iterator[Row]:
        sizes = self.source_map.dynamic_sizes.get(plan.name, ()) if self.source_map else ()
        for position, index in enumerate(plan.inputs):
            own = [each for each in sizes if each.input == position]
            yield {"section": "input", "name": str(position), **_described(plan.values[index], own)}
        for position, index in enumerate(plan.outputs):
            yield {"section": "output", "name": str(position), **_described(plan.values[index])}
        for number, size in enumerate(arenas, 1):
            yield {"section": "arena", "name": str(number), "value": text.size(size), "bytes": size}
        for tensor in sorted(plan.state.values(), key=lambda each: -each.nbytes):
            known = self.anatomy.names.get(state_key(plan.name, tensor.planned_at or (0, 0)))
            name = tensor.name or (known.name if known else None)
            yield {"section": "state", "name": name, **_described(tensor)}

    def _program_rows(self, program: Program) -> Iterator[Row]:
        for plan in self.anatomy.plans:
            if (values := self.anatomy.constants.get(plan.name)) is not None:
                words = ", ".join(_described(each)["value"] for each in values)
                yield {
                    "section": "constant",
                    "method": plan.name,
                    "name": plan.name,
                    "value": words,
                }
            else:
                rows = self._method_rows(plan, program.methods[plan.name].arenas)
                yield from (row | {"method": plan.name} for row in rows)
        calls = sum((each.delegates() for each in program.methods.values()), Counter[str]())
        for backend, count in calls.items():
            option = backend_named(backend).build_option
            needs = f"-D{option}=ON" if option else "its own library"
            yield {
                "section": "backend",
                "name": backend,
                "value": text.plural(count, "call"),
                "needs": needs,
            }
        for operator in operators(program):
            yield {"section": "kernel", "name": operator, "needs": library_of(operator)}

    def _data_row(self) -> Row:
        external = self.anatomy.external
        demands = self.source_map.demands.values() if self.source_map else ()
        written = [name for each in demands for name in each.data_files]
        files = list(self.data_files) or list(dict.fromkeys(written))
        lacking = len(external) - sum(self.data_files.values())
        words = f"{text.plural(len(external), 'weight')} ({text.size(sum(external.values()))})"
        if lacking > 0:
            words += f"; {lacking} are in no file beside it"
        name = text.some(files, 3) or "a .ptd file"
        return {
            "section": "data",
            "name": name,
            "value": words,
            "bytes": sum(external.values()),
            "needs": "data_path",
        }

    def rows(self) -> list[Row]:
        """Every fact, one a row."""
        anatomy = self.anatomy
        rows = list(self._program_rows(anatomy.program)) if anatomy.program else []
        if anatomy.external:
            rows.append(self._data_row())
        for method, count in anatomy.test_cases.items():
            rows.append({"section": "tests", "name": method, "value": text.plural(count, "case")})
        weights = (each for each in anatomy.parts if each.kind == "weight")
        for part in sorted(weights, key=lambda each: -each.bytes):
            shape = f" {part.dtype}{list(part.sizes)}" if part.sizes is not None else ""
            holder = f", for {part.backend}" if part.backend else ""
            value = text.size(part.bytes) + shape + holder
            row = {"section": "weight", "name": part.name, "value": value}
            rows.append(row | {"dtype": part.dtype, "sizes": part.sizes, "bytes": part.bytes})
        return rows
