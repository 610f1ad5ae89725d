"""Arm's real partitioners and quantizer. They are imported on first use, which takes seconds."""

import torch


def _u55():
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    return EthosUCompileSpec("ethos-u55-128")


def ethos_u():
    from executorch.backends.arm.ethosu import EthosUPartitioner

    return EthosUPartitioner(_u55())


def tosa(profile="TOSA-1.0+FP"):
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    return TOSAPartitioner(TosaCompileSpec(profile))


def tosa_integer():
    return tosa("TOSA-1.0+INT+FP")


def quantizer():
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config

    made = EthosUQuantizer(_u55())
    made.set_global(get_symmetric_quantization_config())
    return made


def quantized(model, inputs):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    module = torch.export.export(model.eval(), inputs).module(check_guards=False)
    observed = prepare_pt2e(module, quantizer())
    observed(*inputs)
    converted = convert_pt2e(observed)
    converted.eval = lambda: converted
    return converted
