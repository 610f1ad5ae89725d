"""Changes a script's call of torchao's `quantize_`: its groups, its bits, and its layers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from passlight import text
from passlight.advice.changes import Change
from passlight.advice.python_source import SourceWriter
from passlight.advice.recipes import QUANTIZE, Construction, QuantizeCall, Recipe

_USUAL_GROUP = 32
"""The size of group that every backend with grouped weights takes."""
_GRANULARITY_FIELDS = ("weight_granularity", "granularity")

Settings = Mapping[str, Any]
"""New values for some fields of a config."""


def _granularity_field(call: QuantizeCall) -> str | None:
    return next((name for name in _GRANULARITY_FIELDS if hasattr(call.config, name)), None)


def _layers_test(call: QuantizeCall, paths: Collection[str]) -> str:
    """Writes the filter function that takes just these layers, by their class if that is short."""
    import torch

    tests = [f"name in {list(paths)}"]
    for kind in (torch.nn.Linear, torch.nn.Embedding):
        of_kind = [path for path, layer in call.model.named_modules() if isinstance(layer, kind)]
        if set(paths) <= set(of_kind):
            others = [path for path in of_kind if path not in paths]
            exceptions = f" and name not in {others}" if others else ""
            tests.append(f"isinstance(layer, torch.nn.{kind.__name__}){exceptions}")
    return f"lambda layer, name: {min(tests, key=len)}"


def put_weights(layer: Any, weights: Mapping[str, Any]) -> None:
    """Gives a layer of the user's model other weights, so only a worker may call it."""
    from torch.nn.utils import parametrize

    # `unwrap_tensor_subclass` turns a weight into a property of a new class.
    if any(parametrize.is_parametrized(layer, name) for name in weights):
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        del layer.parametrizations
    for name, weight in weights.items():
        setattr(layer, name, weight)


def _instead(
    call: QuantizeCall, words: str, parts: list[tuple[Settings | Construction, list[str]]]
) -> Change | None:
    """The change that replaces the call by one call for each part, with its settings and layers.

    A part may have a config of another class in place of settings.
    """
    recipe = Recipe({})
    made = recipe.construction_of(call.config)
    if made is None:
        return None
    writer = SourceWriter(recipe)
    writer.imports |= {"import torch", f"from torchao.quantization import {QUANTIZE}"}
    calls = []
    for settings, paths in parts:
        config = settings
        if not isinstance(settings, Construction):
            config = replace(made, keywords={**made.keywords, **settings})
        if paths:
            calls.append(f"{QUANTIZE}(model, {writer.write(config)}, {_layers_test(call, paths)})")
    if writer.own or not calls:
        return None

    def redo(run: Callable[..., object], model: Any) -> Any:
        for path, weights in call.floats.items():
            put_weights(call.model.get_submodule(path), weights)
        run(model=call.model)
        return model

    where = f" at {text.model_line(call.place)}" if call.place.model_file else ""
    return Change(
        f"{words} This replaces the call of {QUANTIZE}{where}.",
        "\n".join([*writer.import_lines(), *calls]),
        exports_again=True,
        stage=QUANTIZE,
        redo=redo,
        number=call.refs[-1].number,
    )


def _int8_per_channel(call: QuantizeCall, granularity: str) -> Settings:
    """The settings that suit a layer of any width."""
    import torch
    from torchao.quantization import PerAxis

    bits = {"weight_dtype": torch.int8} if hasattr(call.config, "weight_dtype") else {}
    return {**bits, granularity: Construction(PerAxis, (0,))}


def in_usual_groups(call: QuantizeCall) -> Change | None:
    """The change to groups of 32. A layer whose width does not allow that is done per channel."""
    from torchao.quantization import PerGroup

    name = _granularity_field(call)
    widths = {path: next(iter(each.values())).shape[-1] for path, each in call.floats.items()}
    grouped = [path for path, width in widths.items() if width % _USUAL_GROUP == 0]
    others = [path for path in widths if path not in grouped]
    if name is None or not grouped or getattr(call.config, name) == PerGroup(_USUAL_GROUP):
        return None
    words = f"Quantize in groups of {_USUAL_GROUP}"
    if others:
        words += (
            f", and in int8 per channel where the width does not allow that: {text.some(others, 3)}"
        )
    in_groups = {name: Construction(PerGroup, (_USUAL_GROUP,))}
    return _instead(
        call, f"{words}.", [(in_groups, grouped), (_int8_per_channel(call, name), others)]
    )


def in_int8_per_channel(call: QuantizeCall) -> Change | None:
    """The change to int8 weights with one scale for each channel, unless they are that already."""
    import torch
    from torchao.quantization import PerAxis

    name = _granularity_field(call)
    is_int8 = getattr(call.config, "weight_dtype", torch.int8) == torch.int8
    if name is None or (is_int8 and getattr(call.config, name) == PerAxis(0)):
        return None
    words = "Quantize the weights to int8, per channel."
    return _instead(call, words, [(_int8_per_channel(call, name), list(call.floats))])


def with_inputs_quantized(call: QuantizeCall) -> Change | None:
    """The change that quantizes the inputs of linear layers too, if only their weights were."""
    import torch
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerAxis, PerGroup

    kinds = {path: call.model.get_submodule(path) for path in call.floats}
    linear = [path for path, layer in kinds.items() if isinstance(layer, torch.nn.Linear)]
    if "WeightOnly" not in type(call.config).__name__ or not linear:
        return None
    group = getattr(getattr(call.config, "granularity", None), "group_size", None)
    granularity = Construction(PerGroup, (group,)) if group else Construction(PerAxis, (0,))
    dtype = getattr(call.config, "weight_dtype", torch.int8)
    config = Construction(Int8DynamicActivationIntxWeightConfig, (dtype, granularity))
    others = [path for path in call.floats if path not in linear]
    words = "Quantize the linear layers' inputs too, and not only their weights."
    return _instead(call, words, [(config, linear), ({}, others)])


def without_layers(call: QuantizeCall, layers: Collection[Any]) -> Change | None:
    """The change that leaves these layers in float."""
    left = [path for path in call.floats if call.model.get_submodule(path) in layers]
    kept = [path for path in call.floats if path not in left]
    return _instead(call, f"Leave {text.some(left, 4)} in float.", [({}, kept)]) if left else None
