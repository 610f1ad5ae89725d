"""The observers, in the order in which they are told of a step."""

from passlight.observers.errors.crash_handler import Crashes
from passlight.observers.errors.exceptions import Failures
from passlight.observers.graph.delegate_dumps import DelegateDumps
from passlight.observers.graph.delegation import Fallbacks
from passlight.observers.graph.graph_changes import GraphChanges
from passlight.observers.graph.graph_dumps import GraphDumps
from passlight.observers.graph.op_counts import OpCounts
from passlight.observers.program.backend_garbage import BackendGarbage
from passlight.observers.program.memory_plans import MemoryPlans
from passlight.observers.program.runtime_gaps import RuntimeGaps
from passlight.observers.program.source_maps import SourceMaps
from passlight.observers.program.written_files import WrittenFiles
from passlight.observers.rule_checks import RuleChecks
from passlight.probes.core.tracing import Observer

OBSERVERS: tuple[type[Observer], ...] = (
    Failures,
    Crashes,
    GraphChanges,
    OpCounts,
    Fallbacks,
    GraphDumps,
    DelegateDumps,
    MemoryPlans,
    RuleChecks,
    SourceMaps,
    WrittenFiles,
    RuntimeGaps,
    BackendGarbage,
)


def numerics_observers(diagnoses: bool) -> tuple[type[Observer], ...]:
    """The observers of `numerics` and `diagnose`. They import torch, so they are loaded late."""
    from passlight.observers.accuracy.call_checks import CallChecks
    from passlight.observers.accuracy.module_checks import ModuleChecks
    from passlight.observers.accuracy.program_checks import ProgramChecks
    from passlight.observers.accuracy.quantization_checks import QuantizationChecks
    from passlight.observers.accuracy.stage_graphs import Trails
    from passlight.observers.diagnosis.failure_cases import FailureCases
    from passlight.observers.diagnosis.quantizings import Quantizings
    from passlight.observers.diagnosis.recipe_book import RecipeBook

    observers = QuantizationChecks, Trails, ModuleChecks, RecipeBook, ProgramChecks, CallChecks
    # `Quantizings` reads the inputs of calibration before `QuantizationChecks` takes them.
    return (Quantizings, *observers, FailureCases) if diagnoses else observers
