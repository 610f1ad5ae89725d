"""Builds and prints styled lines for a terminal. Users' own text is never read as markup."""

import io
import sys
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.text import Text

from passlight_exporters.terminal import printable, wants_colour, write_stderr

WIDTH = 110


def line(*parts: str | tuple[str, str], width: int | None = WIDTH) -> Text:
    """Joins the parts into one line of at most `width`. A part is text, or text and a style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    joined = Text.assemble(*((printable(words), style) for words, style in styled))
    if width is not None:
        joined.truncate(width, overflow="ellipsis")
    return joined


def detail(label: str, words: str, style: str = "") -> Text:
    """Formats one labelled line of a block."""
    return line((f"  {label:<4} ", "dim"), (words, style), width=None)


def as_text(lines: Iterable[Text]) -> str:
    """Joins the lines as plain text."""
    return "\n".join(each.plain.rstrip() for each in lines)


def as_html(lines: Iterable[Text]) -> str:
    """Formats the lines as one block of HTML, in their colours."""
    console = Console(file=io.StringIO(), record=True, force_jupyter=False, highlight=False)
    for each in lines:
        console.print(each, soft_wrap=True)
    block = '<pre style="white-space: pre-wrap">{code}</pre>'
    return console.export_html(inline_styles=True, code_format=block)


def show(items: Iterable[RenderableType], to_stderr: bool = False) -> None:
    """Prints the items, in colour where the stream is a terminal that allows it."""
    stream = sys.stderr if to_stderr else sys.stdout
    colour = wants_colour(stream)
    console = Console(
        file=stream,
        force_terminal=colour,
        force_jupyter=False,
        color_system="standard" if colour else None,
        width=None if stream is not None and not to_stderr and stream.isatty() else 1000,
        highlight=False,
    )
    with console.capture() as captured:
        for item in items:
            console.print(item, soft_wrap=isinstance(item, Text))
    shown = "".join(f"{row.rstrip()}\n" for row in captured.get().splitlines())
    if to_stderr:
        write_stderr(shown)
    else:
        sys.stdout.write(shown)
