"""An ordinary export script. The environment variable does the tracing."""

import logging
import warnings

# Upstream's warnings about its own internals would bury the demo's output.
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def main() -> None:
    """Compiles and runs the classifier, and then compiles the model that XNNPACK gets wrong."""
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    from passlight.demo.model import Classifier, Throttle

    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    sample = (torch.randn(1, 3, 64, 64),)
    exported = torch.export.export(Classifier().eval(), sample)
    lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = Runtime.get().load_program(lowered.to_executorch().buffer)
    forward = program.load_method("forward")
    for _ in range(20):
        forward.execute(sample)

    exported = torch.export.export(Throttle().eval(), (torch.randn(4, 8),))
    to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()


main()
