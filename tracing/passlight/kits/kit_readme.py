"""Writes the text of a device kit's `README.txt`, which says how to use the kit."""

import shlex
from collections.abc import Mapping, Sequence

from passlight.kits.manifest import PROGRAM, TAPPED_PROGRAM, KitMethod, Stored, folder_name
from passlight.readers.pte import Program

_INTRODUCTION = f"""\
A device kit, saved by passlight

It checks whether a device gives PyTorch's numbers for {PROGRAM}. Each .bin file holds raw
little-endian elements with no header. Run the commands in this folder. `runner` stands for
passlight's examples/runner.cpp, or for your own app doing the same. ExecuTorch's executor_runner
takes the same --inputs and --output_file. Comparing needs passlight, but not the script.
"""


def _file_line(folder: str, stored: Stored) -> str:
    line = f"  {folder}/{stored.file}  {stored.type}"
    if list(stored.dim_order) != sorted(stored.dim_order):
        line += f", with its dimensions in the order {list(stored.dim_order)}"
    return line


def _runner_options(method: KitMethod, program: Program) -> list[str]:
    """The options with which a runner makes the kit's calls of a method."""
    folder = folder_name(method.name)
    options = []
    if method.name != "forward":
        options += ["--method", method.name]
    if method.inputs:
        options += ["--inputs", ",".join(f"{folder}/{stored.file}" for stored in method.inputs)]
    shapes = []
    for planned, stored in zip(program.methods[method.name].inputs, method.inputs, strict=False):
        is_as_planned = planned is None or tuple(planned.sizes) == tuple(stored.type.sizes)
        shapes.append("" if is_as_planned else "x".join(map(str, stored.type.sizes)))
    if any(shapes):
        options += ["--shapes", ",".join(shapes)]
    if len(method.plain.calls) > 1:
        options += ["--num_executions", str(len(method.plain.calls))]
    return options


def _method_lines(
    method: KitMethod, program: Program, data_files: Mapping[str, Sequence[str]]
) -> list[str]:
    folder = folder_name(method.name)

    def runner(file: str, *more: str) -> str:
        data = [word for name in data_files[file] for word in ("--data_path", name)]
        words = ["--model_path", file, *data, *_runner_options(method, program), *more]
        return f"  runner {shlex.join(words)}"

    compare = "  passlight numerics ."
    if method.name != "forward":
        compare += f" --method {shlex.quote(method.name)}"
    outputs = [method.plain.values[number] for number in method.plain.calls[-1].outputs]
    lines = [f"== {method.name} ==", "", "The inputs, and PyTorch's outputs:"]
    lines += [_file_line(folder, stored) for stored in method.inputs]
    lines += [_file_line(folder, value.stored) for value in outputs if value.tolerance]
    if (count := len(method.plain.calls)) > 1:
        lines.append(
            f"It has state. Load it anew, call it {count} times, and keep the last outputs."
        )
    lines += ["", "To check the outputs:", runner(PROGRAM, "--output_file", f"{folder}/out")]
    lines += [f"{compare} --outputs {folder}/out-[0-9]*.bin", ""]
    if method.why_no_instructions:
        lines.append(f"Its instructions cannot be checked, since {method.why_no_instructions}.")
    else:
        size = str(method.buffer_size)
        files = ["--etdump", f"{folder}/etdump", "--debug_buffer", f"{folder}/debug.bin"]
        lines += [
            f"To find the first wrong instruction, with a debug buffer of {size} bytes or more:",
            runner(PROGRAM, *files, "--debug_buffer_size", size),
            f"{compare} --etdump {folder}/etdump --debug-buffer {folder}/debug.bin",
        ]
    if method.tapped:
        lines += [
            "",
            f"With no debug buffer, run {TAPPED_PROGRAM}, which shows each delegate's values:",
            runner(TAPPED_PROGRAM, "--output_file", f"{folder}/tap"),
            f"{compare} --outputs {folder}/tap-[0-9]*.bin",
        ]
    return lines


def readme(
    methods: Sequence[KitMethod], program: Program, data_files: Mapping[str, Sequence[str]]
) -> str:
    """The text of a kit's README. `data_files` names the `.ptd` files of each program."""
    sections = ["\n".join(_method_lines(method, program, data_files)) + "\n" for method in methods]
    return "\n".join([_INTRODUCTION, *sections])
