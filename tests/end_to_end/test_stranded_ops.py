"""A quantize op that has no out variant is traced back to the op that fell back."""

import pytest

from tests.support.runs import cli, write_script
from tests.support.warm import run_script

pytestmark = pytest.mark.slow

SCRIPT = """
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnn
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    class Net(torch.nn.Linear):
        def forward(self, x):
            return torch.nn.functional.linear(x, self.weight, self.bias)

    inputs = (torch.randn(2, 8),)
    config = xnn.get_symmetric_quantization_config(is_dynamic=True, is_per_channel={per_channel})
    module = torch.export.export(Net(8, 4), inputs).module()
    prepared = prepare_pt2e(module, xnn.XNNPACKQuantizer().set_global(config))
    prepared(*inputs)
    exported = torch.export.export(convert_pt2e(prepared), inputs)
    to_edge_transform_and_lower(exported, partitioner={partitioners}).to_executorch()
"""


@pytest.mark.parametrize(
    ("per_channel", "partitioners", "cause"),
    [
        (False, "[XnnpackPartitioner()]", "does not support per tensor quantized weights"),
        (True, "[]", "no partitioner was used"),
    ],
)
def test_why_says_what_left_the_ops_outside(per_channel, partitioners, cause):
    source = SCRIPT.format(per_channel=per_channel, partitioners=partitioners)
    assert "Missing out variants" in run_script(write_script(source), PASSLIGHT_VERBOSE=1).stderr
    assert cause in cli("why").stdout
