"""A model is mended in a real IPython kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.runs import environment_with

pytestmark = pytest.mark.slow

SET_UP = """
import torch, passlight
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

def ship(model):
    exported = torch.export.export(model.eval(), (torch.ones(2, 8),))
    to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()

run = passlight.instrument()
run
"""
MODEL = """
class Net(torch.nn.Module):
    def forward(self, x):
        return (x + x).{}()

ship(Net())
run
"""


@pytest.fixture
def show():
    """Runs a cell, and returns its value in each form that the notebook was given."""
    manager, client = start_new_kernel(env=environment_with({}), startup_timeout=120)

    def run_cell(source):
        messages = []
        reply = client.execute_interactive(source, output_hook=messages.append, timeout=300)
        assert reply["content"]["status"] == "ok", reply["content"]
        (result,) = (one for one in messages if one["msg_type"] == "execute_result")
        return result["content"]["data"]

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_run_shows_the_answer_about_the_latest_compile(show):
    assert "yet" in show(SET_UP)["text/plain"]

    before = show(MODEL.format("erf"))
    assert "XNNPACK has no erf" in before["text/plain"] and "In[2]:3" in before["text/plain"]
    assert before["text/html"].startswith("<pre") and "XNNPACK has no erf" in before["text/html"]

    after = show(MODEL.format("relu"))["text/plain"]
    assert "No op fell back." in after and "erf" not in after and "program 2 (Net)" in after
    assert "has no erf" in show("run.why(program=1)")["text/plain"]

    hostile = show("odd = type('<b>', (Net,), {})(); ship(odd); ship(odd); run")
    assert "&lt;b&gt;" in hostile["text/html"] and "<b>" not in hostile["text/html"]
