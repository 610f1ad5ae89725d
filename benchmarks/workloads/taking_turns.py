"""Times `serve_loop.py`'s model in one process, traced and untraced, in blocks that take turns.

    python taking_turns.py VERBOSITY BLOCKS

`serve_loop.pte` must be in the folder. This prints the mean milliseconds of a call, as JSON: for
the bare runtime, for a plain wrapper that notes shapes and time, and for passlight. Under the
verbosity `1` the plain wrapper has ETDump on, and empties it as often as passlight does.
"""

import json
import os
import sys
import time

import torch
from executorch.extension.pybindings import portable_lib

import passlight

CALLS_A_BLOCK = 8
CALLS_A_DRAIN = 64
WARM_UP_BLOCKS = 16

verbosity = sys.argv[1]
blocks = int(sys.argv[2])
with_etdump = verbosity == "1"
sample = (torch.randn(1, 64, 128),)

# These are bound before tracing starts, so they go straight to the runtime.
bare_program = portable_lib._load_program("serve_loop.pte")
bare = bare_program.load_method("forward").__call__
plain_program = portable_lib._load_program("serve_loop.pte", enable_etdump=with_etdump)
plain_method = plain_program.load_method("forward").__call__
write_etdump = plain_program.write_etdump_result_to_file
notes = []


def plain_wrapper(inputs):
    shapes = [(tensor.shape, tensor.stride()) for tensor in inputs]
    began = time.perf_counter_ns()
    outputs = plain_method(inputs)
    notes.append((shapes, time.perf_counter_ns() - began))
    if len(notes) == CALLS_A_DRAIN:
        notes.clear()
        if with_etdump:
            write_etdump(os.devnull, os.devnull)
    return outputs


with passlight.trace(verbosity):
    traced_program = portable_lib._load_program("serve_loop.pte")
    traced = traced_program.load_method("forward").__call__
    seconds = dict.fromkeys([bare, plain_wrapper, traced], 0.0)
    for block in range(-WARM_UP_BLOCKS, blocks):
        for caller in list(seconds)[:: -1 if block % 2 else 1]:
            # The first call of a block brings that program's weights back into the caches.
            caller(sample)
            began = time.perf_counter()
            for _ in range(CALLS_A_BLOCK):
                caller(sample)
            if block >= 0:
                seconds[caller] += time.perf_counter() - began
print(json.dumps([1000 * total / (blocks * CALLS_A_BLOCK) for total in seconds.values()]))
