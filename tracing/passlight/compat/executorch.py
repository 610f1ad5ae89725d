"""The private names of ExecuTorch that passlight reads, other than the targets that it patches."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from passlight.compat import emitter, made_up_names
from passlight.compat.contracts import PrivateName

PROGRAM_MODULE = "executorch.exir.program._program"
BINDINGS = "executorch.extension.pybindings.portable_lib"
QUANTIZED_KERNELS = "executorch.kernels.quantized"
KERNEL_MODULES = {
    "quantized_decomposed": QUANTIZED_KERNELS,
    "llama": "executorch.extension.llm.custom_ops.custom_ops",
}
"""The module whose import registers the kernels of each namespace."""
LLM_BINDINGS = "executorch.extension.llm.runner._llm_runner"
_LIBRARIES = ("_C", "_portable_lib")
"""The names that the bindings' native library has in different releases."""
_METHOD_VARIABLE = "name"
"""The local that holds the method's name in upstream's loops over methods."""
_CATCHING_VERIFIER = "is_valid"
"""The verifier's method that catches the error and returns a bool."""
_KEPT_WHOLE = "EDGE_DO_NOT_DECOMP"
"""The namespace of ops that a partitioner wants left undecomposed."""
_VIEW_SPEC = "_ViewSpec"
STAGE_PARAMETERS = {
    "export": ("mod", "args", "kwargs"),
    "to_edge_transform_and_lower": (
        "programs",
        "transform_passes",
        "partitioner",
        "constant_methods",
        "compile_config",
        "generate_etrecord",
    ),
    "to_edge": ("programs", "constant_methods", "compile_config", "generate_etrecord"),
    "transform": ("self", "passes", "compile_config"),
    "to_backend": ("self", "partitioner"),
    "to_executorch": ("self", "config"),
}
"""The parameters of each stage, in order. ExecuTorch's decorator hides their signatures."""


def stage_arguments(stage: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments of a stage's call, by the names of their parameters."""
    return dict(zip(STAGE_PARAMETERS[stage], args, strict=False)) | dict(kwargs)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def method_on_stack(methods: Collection[str]) -> str | None:
    """Returns which of these methods is being lowered, read from upstream's frames.

    Upstream loops over the methods, and does not tell a pass which one it is given.
    """
    for frame in _stack():
        in_lowering = frame.f_globals.get("__name__") == PROGRAM_MODULE
        if in_lowering and _METHOD_VARIABLE in frame.f_code.co_varnames:
            name = frame.f_locals.get(_METHOD_VARIABLE)
            if isinstance(name, str) and name in methods:
                return name
    return None


def verifier_error_will_be_caught() -> bool:
    """Returns whether the running verifier was only asked for a yes or a no."""
    return any(frame.f_code.co_name == _CATCHING_VERIFIER for frame in _stack())


def edge_programs(manager: object) -> dict[str, Any] | None:
    """Returns an `EdgeProgramManager`'s programs by method, in order. None for anything else."""
    return getattr(manager, "_edge_programs", None)


def op_kept_whole(target: object, schema_name: str) -> Any:
    """Returns the op behind `target`.

    Lowering renames those that a partitioner wants undecomposed.
    """
    if not schema_name.startswith(_KEPT_WHOLE):
        return target
    return sys.modules[PROGRAM_MODULE].transform_op_to_aten_op.get(str(target), target)


def is_view_spec(spec: object) -> bool:
    """Returns whether a `TensorSpec` only forwards to that of the tensor which it is a view of."""
    return type(spec).__name__ == _VIEW_SPEC


def loads_data_files() -> bool:
    """Whether `load_program` takes a `data_path`, as it does from 1.5 on. Needs the bindings."""
    return "data_path" in (sys.modules[BINDINGS]._load_program.__doc__ or "")


def load_with_data_file(path: str, data_path: str) -> Any:
    """Loads a program and its `.ptd` file as a module, which every version can."""
    return sys.modules[BINDINGS]._load_for_executorch(path, data_path=data_path)


def registered_names(module: str = BINDINGS) -> tuple[list[str], list[str]]:
    """Returns the operators and the backends of the runtime.

    This loads it, if the script has not.
    """
    bindings = importlib.import_module(module)
    return bindings._get_operator_names(), bindings._get_registered_backend_names()


def registered_names_quickly() -> tuple[list[str], list[str]]:
    """Returns `registered_names` from the native library, which spares most imports."""
    for library in _LIBRARIES:
        with contextlib.suppress(ImportError):
            return registered_names(f"{BINDINGS.rpartition('.')[0]}.{library}")
    return registered_names()


def as_one_file(data: Sequence[Any]) -> list[bytes]:
    """Joins files of external weights into at most one, since the bindings take no more."""
    if len(data) < 2:
        return list(map(bytes, data))
    flat_tensors = importlib.import_module("executorch.extension.flat_tensor.serialize.serialize")
    serializer = flat_tensors.FlatTensorSerializer()
    payloads = [serializer.deserialize(bytes(each)) for each in data]
    buffers: list[Any] = []
    entries = {}
    for payload in payloads:
        for key, entry in payload.named_data.items():
            entries[key] = dataclasses.replace(
                entry, buffer_index=len(buffers) + entry.buffer_index
            )
        buffers += payload.buffers
    joined = dataclasses.replace(payloads[0], buffers=buffers, named_data=entries)
    return [bytes(serializer.serialize(joined))]


def load_methods(program: bytes, data: Sequence[bytes]) -> Callable[[str, list[Any]], Any]:
    """Loads a program, and gives a function that executes a method by its name.

    The first loader lets methods share state. Only the second takes external weights from memory.
    """
    bindings = importlib.import_module(BINDINGS)
    if data:
        module = bindings._load_for_executorch_from_buffer(program, data[0])
        return lambda name, inputs, held=(program, data): module.run_method(name, inputs)  # type: ignore[misc]
    loaded = bindings._load_program_from_buffer(program)
    load_method = functools.cache(loaded.load_method)
    return lambda name, inputs, held=program: load_method(name)(inputs)  # type: ignore[misc]


def load_profiled(program: bytes, data: Sequence[bytes]) -> Any:
    """Loads a program as a module that keeps an ETDump. The caller must keep the bytes alive."""
    load = importlib.import_module(BINDINGS)._load_for_executorch_from_buffer
    return load(program, *data[:1], enable_etdump=True)


def serialized(manager: Any) -> tuple[bytes, list[bytes]]:
    """Returns an `ExecutorchProgramManager`'s program, and its files of external weights."""
    return manager.buffer, list(map(bytes, manager._tensor_data.values()))


def _small_export() -> Any:
    torch = importlib.import_module("torch")
    return torch.export.export(torch.nn.ReLU(), (torch.ones(2),))


def _small_manager() -> Any:
    return importlib.import_module(PROGRAM_MODULE).to_edge({"small": _small_export()})


def _orders_the_parameters() -> bool:
    module = importlib.import_module(PROGRAM_MODULE)
    holders = (module.EdgeProgramManager, module, importlib.import_module("torch.export"))
    for stage, expected in STAGE_PARAMETERS.items():
        function = next(getattr(holder, stage) for holder in holders if hasattr(holder, stage))
        function = inspect.unwrap(function)
        function = inspect.getclosurevars(function).nonlocals.get("func", function)
        if tuple(inspect.signature(function).parameters)[: len(expected)] != expected:
            return False
    return True


def _runs_a_program() -> bool:
    torch = importlib.import_module("torch")
    manager = _small_manager().to_executorch()
    return bool(load_methods(*serialized(manager))("small", [-torch.ones(2)])[0].sum() == 0)


def _finds_the_method() -> bool:
    methods = []
    _small_manager().transform([lambda _: methods.append(method_on_stack(["small"]))])
    return methods == ["small"]


def _sees_a_catching_verifier() -> bool:
    answers = []
    verifiers = importlib.import_module("executorch.exir.verification.verifier")
    verifier = verifiers.EXIRATenDialectVerifier()
    verifier.check_additional = lambda _: answers.append(verifier_error_will_be_caught())
    edge_verifier = verifiers.EXIREdgeDialectVerifier()
    edge_verifier.check_additional = verifier.check_additional
    verifier(_small_export().graph_module)
    edge_verifier.is_valid(_small_manager().exported_program("small").graph_module)
    return answers == [False, True]


def _renames_whole_ops() -> bool:
    lowering = importlib.import_module(PROGRAM_MODULE)
    has_prefix = _KEPT_WHOLE in inspect.getsource(lowering)
    return has_prefix and isinstance(lowering.transform_op_to_aten_op, dict)


def _has_view_spec() -> bool:
    views = importlib.import_module("executorch.exir.passes.replace_view_copy_with_view_pass")
    return inspect.isclass(getattr(views, _VIEW_SPEC))


PRIVATE_NAMES = (
    *made_up_names.PRIVATE_NAMES,
    PrivateName("the order of the stages' parameters", "compiling again", _orders_the_parameters),
    PrivateName(
        f"the local `{_METHOD_VARIABLE}` in exir.program._program",
        "which method a pass runs on",
        _finds_the_method,
    ),
    PrivateName(
        f"the frame `{_CATCHING_VERIFIER}` of a verifier",
        "telling a failure from a question",
        _sees_a_catching_verifier,
    ),
    PrivateName(
        "EdgeProgramManager._edge_programs",
        "op counts, fallbacks and dumps",
        lambda: list(edge_programs(_small_manager()) or ()) == ["small"],
    ),
    PrivateName(_KEPT_WHOLE, "the names of ops that a partitioner keeps whole", _renames_whole_ops),
    PrivateName(
        "_load_program_from_buffer, _tensor_data",
        "running parts of a program for numerics",
        _runs_a_program,
    ),
    PrivateName(
        "the fields of _Emitter", "tying instructions and weights to nodes", emitter.has_its_fields
    ),
    PrivateName(_VIEW_SPEC, "counting a view's memory once", _has_view_spec),
    PrivateName(
        "_get_operator_names, _get_registered_backend_names",
        "which kernels and backends the runtime has",
        lambda: "aten::relu.out" in registered_names()[0],
    ),
)
