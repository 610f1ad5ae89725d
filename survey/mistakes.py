"""The warnings that say a script did not get what it asked for. A right script gets none."""

from passlight.events import WarningCode

MISTAKES = (
    WarningCode.TRAINING_MODE,
    WarningCode.NOT_CALIBRATED,
    WarningCode.NOT_QUANTIZED,
    WarningCode.DTYPE_CHANGED,
    WarningCode.WEIGHT_WIDENED,
    WarningCode.BOUND_SHRUNK,
    WarningCode.INPUT_MUTATED,
    WarningCode.INPUT_ORDER,
    WarningCode.OTHER_PROGRAM,
)
