"""The observers, in the order in which they are told of a step."""

from passlight.observers.changes import GraphChanges
from passlight.observers.counts import OpCounts
from passlight.observers.crashes import Crashes
from passlight.observers.delegate_dumps import DelegateDumps
from passlight.observers.dumps import GraphDumps
from passlight.observers.duplicates import DuplicateWeights
from passlight.observers.failures import Failures
from passlight.observers.fallbacks import Fallbacks
from passlight.observers.foresight import Foresight
from passlight.observers.inputs import InputChecks
from passlight.observers.memory import MemoryPlans
from passlight.observers.numerics import NumericsChecks
from passlight.observers.quantization import QuantizationChecks
from passlight.observers.runtime_gaps import RuntimeGaps
from passlight.observers.sizes import DynamicSizes
from passlight.observers.source_maps import SourceMaps
from passlight.observers.state import UnsavedState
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
    DynamicSizes,
    Foresight,
    DuplicateWeights,
    SourceMaps,
    RuntimeGaps,
    InputChecks,
    UnsavedState,
    QuantizationChecks,
    NumericsChecks,
)
