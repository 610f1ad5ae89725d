"""The reason codes, declared once with their meanings. The manual's table comes from here.

A reason code says what kind of problem a fallback, a failure or a warning is, and so chooses its
hint. Codes that only one backend gives are declared with that backend.
"""

from passlight.events.codes import Code


class ReasonCode(Code):
    """The kinds of problem that any backend may have."""

    OTHER = "other", "The reason is none that passlight knows"

    # Fallbacks
    UNSUPPORTED_OP = "unsupported_op", "The backend has no such op"
    ALPHA = "alpha", "An add or a subtract has an `alpha` other than 1"
    DYNAMIC_SIZE = "dynamic_size", "The op has a dynamic size where the backend needs a fixed one"
    STATIC_WEIGHT = "static_weight", "The op's weight is computed, and the backend needs it stored"
    LITERAL = "literal", "A whole number in the model's code is cast to a float in every call"
    FOLD_EXPORTED = "fold_exported", "The op depends on no input, and folds before lowering"
    FOLD_WEIGHT = "fold_weight", "The op's weight depends on no input, and folds before lowering"
    FOLD_LOWERED = "fold_lowered", "The op depends on no input, and folds only after lowering"
    CONFIGS = "configs", "The op's config is not among the partitioner's `configs`"
    BLOCKLIST = "blocklist", "The partitioner was told to skip the op"
    ALLOWLIST = "allowlist", "The partitioner has an allowlist, and the op is not on it"
    OPTIONS = "options", "Another option of the partitioner excludes the op"
    NEIGHBOUR = "neighbour", "The backend refused the op because of an op next to it"

    # The model, as it goes into export
    TRAINING_MODE = "training_mode", "The model was exported in training mode"
    TRAINING_QUANTIZED = "training_quantized", "A quantized model still has ops in training mode"
    TRAINING_ARGUMENT = "training_argument", "A call asks for training, whatever the model's mode"
    META_TENSOR = "meta_tensor", "A weight is on the `meta` device, and so has no values"
    OTHER_DEVICE = "other_device", "A weight is on another device than the CPU"
    EAGER_QUANTIZED = "eager_quantized", "A layer was packed by eager quantization"
    QUANTIZED_EXAMPLE = "quantized_example", "An example input is a quantized tensor"
    PLAIN_ATTRIBUTE = "plain_attribute", "The model changes a tensor through a plain attribute"
    ALIASED_BUFFER = "aliased_buffer", "The model changes a buffer through another attribute"
    OPAQUE_OUTPUT = "opaque_output", "An output is an object that export cannot flatten"
    CACHE_OUTPUT = "cache_output", "A language model returns its cache as an object"
    ODD_EXAMPLE = "odd_example", "An example input has a layout that the runtime does not take"
    CHANGED_INPUT = "changed_input", "The model changes an input in place"
    KEYWORD_ORDER = "keyword_order", "Keyword examples are not in the order of `forward`"
    STALE_FILE = "stale_file", "The program that was loaded is not the one that was just built"

    # Exporting and lowering
    NO_KERNEL = "no_kernel", "None of ExecuTorch's libraries has a kernel for an op"
    UNFUSED_WEIGHT = "unfused_weight", "torchao's op that dequantizes a weight is in no delegate"
    TORCHAO_ACTIVATION = (
        "torchao_activation",
        "torchao's ops that quantize an activation are in no delegate",
    )
    MISSING_OUT_VARIANT = "missing_out_variant", "An op outside the delegates has no out variant"
    MISSING_QUANTIZED_OUT_VARIANT = (
        "missing_quantized_out_variant",
        "A quantize op outside the delegates has no registered out variant",
    )
    NOT_CORE_ATEN = "not_core_aten", "An op is not in the Core ATen set"
    DATA_DEPENDENT = "data_dependent", "The model's Python branches on a tensor's values"
    WHILE_LOOP = "while_loop", "The model uses `while_loop`, which ExecuTorch does not have"
    UNROLLED = "unrolled", "A loop or a recurrent layer becomes hundreds of nodes"

    # Dynamic sizes. Source maps hold the first three of these codes.
    SIZE_FIXED = "size_fixed", "A line of the model fixes a size that was marked dynamic"
    FIXED_BY_LOWERING = "fixed_by_lowering", "Lowering an op fixes a size that was marked dynamic"
    EXAMPLE_OF_ONE = "example_of_one", "Export fixed a dynamic size because its example is 0 or 1"
    SIZE_CONSTRAINED = "size_constrained", "A line of the model allows fewer sizes than its `Dim`"
    PLAIN_NUMBER = "plain_number", "Python needs a plain number where a size is read from a tensor"
    UNBOUNDED_SIZE = "unbounded_size", "A size that is read from a tensor has no upper bound"
    UNKNOWN_SIZE = "unknown_size", "An op must know more about a size that is read from a tensor"
    LARGE_BOUND = "large_bound", "A large upper bound makes the planned memory very large"
    BOUND_SHRUNK = (
        "bound_shrunk",
        "A guard lowers a size's upper bound below the `max` of its `Dim`",
    )
    SMALL_BUFFER = "small_buffer", "A buffer has fewer positions than a `Dim` allows"

    # Quantizing
    LITERAL_MADE_FLOAT = "literal_made_float", "The quantizer makes a float of a whole number"
    FLOAT_LOWERED = "float_lowered", "The model is lowered as it was before `convert_pt2e`"
    NOTHING_ANNOTATED = "nothing_annotated", "The quantizer chose no op of the model"
    WEIGHT_ONLY = "weight_only", "A layer's weight is quantized, and its activations are not"

    # The program and its loading
    TOO_MANY_DIMENSIONS = (
        "too_many_dimensions",
        "A tensor has more dimensions than the backend's runtime loads",
    )
    SHARED_WEIGHT = "shared_weight", "A delegate and a kernel each store a copy of one weight"
    SMALL_ALLOCATOR = "small_allocator", "The app gave the runtime an allocator that is too small"
    MISSING_DATA = "missing_data", "The program was loaded without its `.ptd` file of weights"
    UNSHARED_STATE = "unshared_state", "Methods that share a buffer in PyTorch each have a copy"

    # The inputs of a call
    INPUT_COUNT = "input_count", "The call has the wrong number of inputs"
    INPUT_TYPE = "input_type", "An input must be a tensor, and is not"
    INPUT_DTYPE = "input_dtype", "An input has another dtype than was exported"
    INPUT_RANK = "input_rank", "An input has another rank than was exported"
    STATIC_SHAPE = "static_shape", "An input differs in a size that was exported as static"
    UPPER_BOUND = "upper_bound", "A size is over the `max` of its `Dim`"
    LOWER_BOUND = "lower_bound", "A size is under the `min` of its `Dim`"
    DERIVED_SIZE = "derived_size", "A size does not have the form of its `Dim`, such as `2*half`"
    SIZES_DISAGREE = "sizes_disagree", "Two sizes that share a `Dim` do not agree"
    BROKEN_GUARD = "broken_guard", "The inputs fail a test that export assumed to be true"
    LAYOUT_CONTIGUOUS = "layout_contiguous", "An input was exported contiguous, and is not"
    LAYOUT_CHANNELS_LAST = "layout_channels_last", "An input was exported channels-last, and is not"

    # Executing
    IN_A_DELEGATE = "in_a_delegate", "A delegate failed to load or to execute"
    KERNEL_DIM_ORDER = "kernel_dim_order", "A portable kernel refused a tensor's dim order"
    RESULT_DIM_ORDER = (
        "result_dim_order",
        "A kernel's inputs are contiguous, and it refused the dim order of its own result",
    )
    KERNEL_LAYOUT = "kernel_layout", "A portable kernel gives wrong values for a tensor's layout"


def saved_reason_code(saved: str) -> ReasonCode:
    """Returns the code that a source map holds, or `OTHER` for one from a later release."""
    return next((code for code in ReasonCode if code == saved), ReasonCode.OTHER)
