"""Words how fast language models generated their tokens, for the summary and the page."""

from passlight import text
from passlight.events import GenerationTiming
from passlight.store.runs import Run


def _row(timing: GenerationTiming) -> str:
    parts = [f"{text.shorten(timing.name, 30)}: {text.plural(timing.calls, 'call')}"]
    if (waited := timing.time_to_first_token_ns) is not None:
        parts.append(f"first token in {text.duration(waited) if waited else 'under 1 ms'}")
    if timing.tokens_per_second is not None:
        parts.append(f"{timing.tokens_per_second:,.1f} tokens/s")
    return ", ".join(parts)


def generation_rows(run: Run) -> list[str]:
    """Returns a line for each of the two models that generated the most tokens."""
    timings = sorted(run.events(GenerationTiming), key=lambda timing: -timing.generated_tokens)
    return list(map(_row, timings[:2]))
