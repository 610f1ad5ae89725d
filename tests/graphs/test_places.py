import pytest

from passlight.events import Place
from passlight.graphs.places import is_framework, place_in_trace

TRACE = """  File "/home/me/model.py", line 20, in forward
    return self.block(x)
  File "/home/me/blocks.py", line 7, in forward
    return self.dense(x)
  File "/env/lib/python3.11/site-packages/torch/nn/modules/linear.py", line 134, in forward
    return F.linear(input, self.weight, self.bias)
"""


def test_the_line_is_the_innermost_that_is_not_torchs():
    assert place_in_trace(TRACE) == Place(
        model_file="/home/me/blocks.py", model_line=7, model_code="return self.dense(x)"
    )
    assert place_in_trace(TRACE[TRACE.index('  File "/env') :]) == Place()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/env/lib/python3.11/site-packages/torch/nn/modules/conv.py", True),
        (r"C:\env\Lib\site-packages\torch\fx\proxy.py", True),
        ("/src/executorch/exir/pass_base.py", True),
        ("/usr/lib/python3.11/runpy.py", True),
        ("<eval_with_key>.12", True),
        ("/env/lib/python3.11/site-packages/transformers/models/bert/modeling_bert.py", False),
        ("/src/executorch/examples/models/llama/attention.py", False),
        ("/src/executorch/backends/xnnpack/test/ops/test_add.py", False),
        ("/home/me/torch/model.py", False),
    ],
)
def test_which_files_are_the_frameworks(path, expected):
    assert is_framework(path) is expected
