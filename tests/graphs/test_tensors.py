import json

import pytest
import torch

import passlight
from tests.support import models
from tests.support.runs import DATA

FIELDS = ["sizes", "strides", "dim_order", "padded_sizes", "numel", "padded_numel"]
FIELDS += ["packed_dim", "logical_limits"]


def test_vulkan_layouts_agree_with_the_runtime():
    recorded = list(
        map(json.loads, (DATA / "vulkan" / "tensor_metadata.jsonl").read_text().splitlines())
    )
    assert len(recorded) == 188
    for row in recorded:
        info = passlight.vulkan_tensor_info(row["requested_sizes"], row["storage"], row["layout"])
        derived = json.loads(json.dumps({name: getattr(info, name) for name in FIELDS}))
        assert derived == {name: row[name] for name in FIELDS}


def test_push_constants_fill_missing_dimensions():
    info = passlight.vulkan_tensor_info([3, 5], "BUFFER", "TENSOR_WIDTH_PACKED")
    assert (info.whcn_sizes, info.whcn_strides) == ((5, 3, 1, 1), (1, 5, 15, 15))


@pytest.mark.parametrize("choice", [{"layout": "PACKED_INT8_4W4C"}, {"storage": "DEFAULT_STORAGE"}])
def test_an_underivable_layout_is_refused(choice):
    with pytest.raises(ValueError, match=next(iter(choice.values()))):
        passlight.vulkan_tensor_info([1, 4], **choice)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.ones(()),
        torch.ones(2, 1, 3, dtype=torch.int8),
        torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.ones(2, 3, 4).permute(2, 0, 1),
    ],
)
def test_tensor_info_agrees_with_torch(tensor):
    info = passlight.tensor_info(tensor)
    assert (info.sizes, info.strides, info.dim_order) == (
        tensor.shape,
        tensor.stride(),
        tensor.dim_order(),
    )
    assert (info.numel, info.nbytes, f"torch.{info.dtype}") == (
        tensor.numel(),
        tensor.nbytes,
        str(tensor.dtype),
    )


def test_symbolic_sizes_stay_symbolic_and_add_no_guard():
    shapes = ({0: torch.export.Dim("rows", max=16)},)
    program = models.exported(torch.nn.ReLU(), models.ROWS, dynamic_shapes=shapes)
    node = program.graph.find_nodes(op="placeholder")[0]
    value = node.meta["val"]
    guards, symbol = list(value.fake_mode.shape_env.guards), str(value.shape[0])

    info, vulkan = passlight.tensor_info(node), passlight.vulkan_tensor_info(value.shape)
    assert (info.sizes, info.numel, info.nbytes) == ((symbol, 8), f"8*{symbol}", f"32*{symbol}")
    assert (vulkan.padded_numel, vulkan.logical_limits) == (f"32*{symbol}", (8, symbol, 1))
    assert value.fake_mode.shape_env.guards == guards
