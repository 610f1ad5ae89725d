"""The ops that `numerics` finds to be wrong, or to crash, when they are compiled alone."""

from passlight.findings import Advice, Rule

WRONG_DELEGATE = Rule(
    "wrong_delegate", "A delegate gives other numbers than PyTorch, or crashes.", seen_in="accuracy"
)
WRONG_KERNEL = Rule(
    "wrong_kernel",
    "A portable kernel gives other numbers than PyTorch, or crashes.",
    "Write this op with other ops, since its portable kernel cannot do this.",
    seen_in="accuracy",
)
WRONG_TOGETHER = Rule(
    "wrong_together",
    "Each kernel is right alone, so the fault is in how `to_executorch` put them together.",
    seen_in="accuracy",
)
UNTRACEABLE = Rule(
    "untraceable",
    "`diagnose` found that a line which fails in export runs in plain PyTorch.",
    "The module runs in plain PyTorch, so it is export that cannot follow this line. Compute the "
    "same value with torch's ordinary ops.",
    seen_in="run",
)
REFUSED_INPUTS = Rule(
    "refused_inputs",
    "`diagnose` found that the module fails on the examples, or on a call, in plain PyTorch too.",
    "No setting of export can help. First make model(*inputs) run in plain PyTorch, by mending the "
    "line that raises or the inputs.",
    seen_in="accuracy",
)

# Each of these is advised where the ops were found to be right after that change.
REAL_PARTS = Advice(
    "real_parts", "Compute the real and the imaginary parts apart, after torch.view_as_real."
)
SYMMETRIC = Advice(
    "symmetric", "Quantize the weights symmetrically, as with MappingType.SYMMETRIC."
)
OWN_WEIGHTS = Advice("own_weights", "Give each op its own copy of the weight.")
