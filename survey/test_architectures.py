"""Twenty architectures from transformers, tiny and with random weights.

Each either gives a true summary, or fails with a line and a next step.
"""

import pytest
import torch
import transformers

from survey import models
from survey.mistakes import MISTAKES
from tests.support.models import decoded, execute
from tests.support.runs import cli, tracing

LAYER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**LAYER, "intermediate_size": 64, "vocab_size": 64}
DECODER = {**TEXT, "num_key_value_heads": 1, "use_cache": False}
VISION = {**LAYER, "intermediate_size": 64, "image_size": 32, "patch_size": 8}
AUDIO = {
    **LAYER,
    "intermediate_size": 64,
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
WORDS = torch.arange(3, 11)[None]
PICTURE = torch.linspace(-9, 9, 3 * 32 * 32).sin().reshape(1, 3, 32, 32)
SOUND = torch.linspace(0, 90, 400).sin()[None]
SPECTRUM = torch.linspace(0, 90, 32 * 32).sin().reshape(1, 32, 32)

ARCHITECTURES = {
    "albert": ({**TEXT, "embedding_size": 16}, WORDS),
    "deberta-v2": (TEXT, WORDS),
    "electra": ({**TEXT, "embedding_size": 16}, WORDS),
    "gemma2": ({**DECODER, "head_dim": 16}, WORDS),
    "gpt2": ({**LAYER, "vocab_size": 64, "use_cache": False}, WORDS),
    "gpt_neox": ({**TEXT, "use_cache": False}, WORDS),
    "mistral": (DECODER, WORDS),
    "mixtral": ({**DECODER, "num_local_experts": 2, "num_experts_per_tok": 1}, WORDS),
    "phi": ({**TEXT, "use_cache": False}, WORDS),
    "roformer": ({**TEXT, "embedding_size": 32}, WORDS),
    "beit": (VISION, PICTURE),
    "convnext": ({"num_stages": 1, "hidden_sizes": [16], "depths": [1]}, PICTURE),
    "dinov2": (VISION, PICTURE),
    "poolformer": ({"num_encoder_blocks": 1, "hidden_sizes": [16], "depths": [1]}, PICTURE),
    "regnet": ({"hidden_sizes": [16], "depths": [1], "groups_width": 8}, PICTURE),
    "swin": (
        {"image_size": 32, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4},
        PICTURE,
    ),
    "audio-spectrogram-transformer": (
        {**LAYER, "intermediate_size": 64, "num_mel_bins": 32, "max_length": 32},
        SPECTRUM,
    ),
    "hubert": (AUDIO, SOUND),
    "wav2vec2": (AUDIO, SOUND),
    "wavlm": (AUDIO, SOUND),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_summary_is_true_or_the_failure_has_a_line_and_a_next_step(name):
    sizes, example = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    model = models.FirstOutput(transformers.AutoModel.from_config(config)).eval()
    program = output = None
    with tracing("1,numerics") as run:
        try:
            program = models.compiled(model, (example,))
            output = execute(program, (example,))[0]
        except Exception:
            pass
    shown = cli("why", run.folder).stdout
    assert not run.events("probe.unavailable")
    assert not {warning["code"] for warning in run.events("warning")} & set(MISTAKES), shown
    if output is None:
        failure = run.one("failure")
        assert failure.get("model_line") and (failure.get("hint") or "=diagnose" in shown), shown
        return

    (plan,) = decoded(program).execution_plan
    assert f"in {len(plan.delegates)} XnnpackBackend partition" in shown
    assert all(fallback.get("model_line") for fallback in run.events("op.fallback"))
    expected = model(example).detach()
    sqnr_db = -10 * ((output - expected).square().sum() / expected.square().sum()).log10().item()
    if run.events("mismatch"):
        assert not sqnr_db > 90 and run.events("mismatch")[0]["model_line"], shown
    else:
        assert sqnr_db > 60, shown
