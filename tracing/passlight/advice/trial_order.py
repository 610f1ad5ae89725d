"""The advice that `diagnose` tries on any program, in the order in which it is tried."""

from collections.abc import Sequence

from passlight.advice import (
    dtypes,
    exporting,
    input_sizes,
    keeping_out,
    quantized_ops,
    quantizing,
    rewrites,
    stage_settings,
    state,
    wrapping,
)
from passlight.advice.folding import FOLD_CONSTANTS
from passlight.advice.int8_weights import DYNAMIC_INT8, INT8_EMBEDDING, INT8_WEIGHTS
from passlight.findings import Advice

FOR_CALLS = (
    input_sizes.DYNAMIC_SHAPES,
    input_sizes.LARGER_MAX,
    input_sizes.SMALLER_MIN,
    input_sizes.CONVOLUTION_BOUND,
    dtypes.INPUT_DTYPES,
)
"""The advice for a call whose inputs are not such as the program was exported for."""
FOR_REFUSED_EXAMPLES = (exporting.EVAL_MODE, dtypes.IN_FLOAT32)
"""The advice for a module that fails on its examples in plain PyTorch too."""
_MILDEST = (
    *FOR_CALLS,
    input_sizes.EXAMPLE_OF_ONE,
    input_sizes.SUGGESTED_DIMS,
    quantized_ops.IMPORT_KERNELS,
    quantized_ops.FUSE,
    stage_settings.OPTION_OFF,
    exporting.EVAL_MODE,
    quantized_ops.NO_GUARDS,
    exporting.NO_GRADIENTS,
    wrapping.NO_CACHE,
    state.AS_BUFFER,
    state.INITIAL_STATE,
    state.SHARED_STATE,
    quantizing.INPUTS_TOO,
    quantizing.OTHER_GROUPS,
    quantizing.PER_CHANNEL,
    quantizing.INT8_PER_CHANNEL,
    keeping_out.KEEP_OUT,
)
_OTHERS = (
    exporting.CONTIGUOUS,
    wrapping.TENSOR_INPUTS,
    wrapping.TENSOR_OUTPUTS,
    FOLD_CONSTANTS,
    rewrites.DECOMPOSE,
    exporting.BOTH_BRANCHES,
    dtypes.IN_FLOAT32,
    quantizing.IN_FLOAT,
    stage_settings.NO_VERIFIER,
    exporting.OTHER_GRAD_MODE,
    exporting.OTHER_TRACER,
    keeping_out.NO_DELEGATE,
)
FOR_SPEED = (
    rewrites.ATTENTION_AS_BMM,
    rewrites.ATTENTION_KERNEL,
    rewrites.LAYER_NORM_AS_MEANS,
    rewrites.RMS_NORM_AS_MEAN,
    rewrites.MEAN_IN_4D,
    rewrites.BROADCAST,
    FOLD_CONSTANTS,
    rewrites.CACHE_IN_PLACE,
)
FOR_ACCURACY = (
    quantizing.OTHER_GROUPS,
    quantizing.PER_CHANNEL,
    quantizing.DYNAMIC,
    quantizing.IN_FLOAT,
    quantizing.INT8_PER_CHANNEL,
)
FOR_SIZE = (INT8_WEIGHTS, DYNAMIC_INT8, INT8_EMBEDDING)
"""The first of these that is accurate enough is the only one that is reported."""


def cures(of_backends: Sequence[Advice]) -> list[Advice]:
    """The advice for failures and wrong numbers, with that of the backends, the mildest first."""
    return sorted([*_MILDEST, *of_backends, *_OTHERS], key=lambda advice: advice.is_last_resort)
