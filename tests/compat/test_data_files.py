"""The advice on a missing `.ptd` file can be followed in the version that gave it."""

import re
from pathlib import Path

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.extension.pybindings.portable_lib import _load_for_executorch
from executorch.runtime import Runtime

from passlight.exercise import Order, carry_out
from tests.support import models
from tests.support.models import ROWS
from tests.support.runs import tracing

pytestmark = pytest.mark.compat


def test_the_hint_names_a_loader_that_takes_the_file():
    model = torch.nn.Linear(8, 2)
    config = ExecutorchBackendConfig(external_constants=True)
    program = models.lowered(model, ROWS, []).to_executorch(config)
    program.save("model.pte")
    program.write_tensor_data_to_file(".")
    (data,) = map(str, Path().glob("*.ptd"))
    with tracing() as run, pytest.raises(RuntimeError):
        models.execute("model.pte", ROWS)

    if re.search(r"_load_for_executorch\(", run.one("failure")["hint"]):
        with pytest.raises(TypeError):
            Runtime.get().load_program("model.pte", data_path=data)
        (output,) = _load_for_executorch("model.pte", data_path=data).forward(ROWS)
    else:
        loaded = Runtime.get().load_program("model.pte", data_path=data)
        (output,) = loaded.load_method("forward").execute(ROWS)
    torch.testing.assert_close(output, model(*ROWS))
    carry_out(Order("model.pte", "forward", [], 1, data))
