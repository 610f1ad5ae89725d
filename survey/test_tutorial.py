"""The tutorial's commands still print what it shows, and what it says of them is true."""

import re

from docs import outputs
from tests.support.collectors import Collector
from tests.support.runs import ROOT, only_run, rows


def fallback_share(folder):
    return sum(row["share"] for row in rows("profile", folder) if row["kind"] == "op")


def test_minilm_goes_from_slow_to_fast_and_from_wrong_to_right():
    outputs.copy_inputs()
    printed = ""
    with Collector() as collector:
        for block in outputs.blocks([outputs.TUTORIAL]):
            printed += (output := outputs.Terminal(outputs.address_of(collector)).run(block))
            assert block.is_current(output), f"{block.commands}\n{output}"

    cosines = re.findall(r"unseen sentence: (\S+)", printed)
    plain, fast, int8, spared, for_device = map(float, cosines)
    assert min(plain, fast, for_device) > 0.999 and int8 < 0.6 and spared > 0.99

    snippet = only_run("plain").one("trial", remedy="attention_as_bmm")["snippet"]
    script = (ROOT / "examples" / "minilm.py").read_text()
    assert all(line in script for line in snippet.splitlines()[:-1])
    assert fallback_share("fast") < fallback_share("plain") / 2

    masked_sum = "attn_output = torch.nn.functional.scaled_dot_product_attention("
    assert only_run("int8").one("mismatch")["model_code"] == masked_sum
    sites = only_run("int8").events("quantization.site")
    assert {each["model_code"] for each in sites[:6]} == {masked_sum}
    assert all(
        re.search(r"\d\.output(\.dense|\.dropout)?$", each["module"]) for each in sites[6:13]
    )
    assert not only_run("spared").events("mismatch")

    largest = rows("size", "spared")[0]
    assert "word_embeddings" in largest["name"] and largest["share"] > 0.5


def test_the_code_that_the_tutorial_quotes_is_the_scripts():
    (quoted,) = re.findall(r"[^>]\n```text\n(.*?)```", outputs.TUTORIAL.read_text(), re.S)
    script = (ROOT / "examples" / "minilm.py").read_text()
    assert all(line in script for line in quoted.splitlines())
