"""Real models, and the ways in which the survey and the benchmarks compile them."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnn
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs, return_dict=False)[0]


def encoder(name="sentence-transformers/all-MiniLM-L6-v2"):
    torch.manual_seed(0)
    inputs = torch.randint(0, 1000, (1, 64)), torch.ones(1, 64, dtype=torch.long)
    return FirstOutput(AutoModel.from_pretrained(name)).eval(), inputs


def resnet50():
    torch.manual_seed(0)
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return FirstOutput(model).eval(), (torch.randn(1, 3, 224, 224),)


def smollm2(layers):
    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        num_hidden_layers=layers,
        dtype=torch.float32,
        use_cache=False,
    )
    return FirstOutput(model).eval(), (torch.tensor([[504, 3575, 282, 4649, 314, 7042, 30, 378]]),)


def int8(model, inputs, advice="None"):
    """In static int8. `advice` is code that acts on `quantizer`."""
    quantizer = xnn.XNNPACKQuantizer().set_global(xnn.get_symmetric_quantization_config(True))
    # It would turn the whole numbers that BERT adds to its indexes into floats.
    quantizer.transform_for_annotation = lambda module: module
    eval(advice)
    observed = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    observed(*inputs)
    return convert_pt2e(observed)


def compiled(model, inputs, partitioner=XnnpackPartitioner):
    exported = torch.export.export(model, inputs)
    return to_edge_transform_and_lower(exported, partitioner=[partitioner()]).to_executorch().buffer
