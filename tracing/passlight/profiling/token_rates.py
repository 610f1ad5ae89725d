"""The figures of a language model's generations, from the statistics that its runner keeps."""

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from passlight.events import GenerationTiming, Kind, SpanDetails
from passlight.profiling.ranks import percentile
from passlight.recorder.core import Recorder
from passlight.recorder.open_spans import OpenSpan

_MS = 1_000_000


def _rate(tokens: int, duration_ns: int) -> float | None:
    return round(tokens * 1e9 / duration_ns, 2) if tokens and duration_ns > 0 else None


@dataclass(frozen=True)
class Generation:
    """One call of `generate`. Its times are nanoseconds on the runner's clock, in whole ms."""

    load_began: int
    load_ended: int
    began: int
    prefilled: int
    first_token: int
    ended: int
    prompt_tokens: int | None
    """None where an earlier `prefill` took the prompt."""
    generated_tokens: int

    @classmethod
    def of(cls, stats: Any, has_prompt: bool) -> "Generation":
        """Copies a runner's `Stats`. With no prompt, its count of one is of the whole context."""
        return cls(
            stats.model_load_start_ms * _MS,
            stats.model_load_end_ms * _MS,
            stats.inference_start_ms * _MS,
            stats.prompt_eval_end_ms * _MS,
            stats.first_token_ms * _MS,
            stats.inference_end_ms * _MS,
            stats.num_prompt_tokens if has_prompt else None,
            stats.num_generated_tokens,
        )

    @property
    def time_to_first_token(self) -> int | None:
        """The nanoseconds until the first token, or None with no prompt."""
        return None if self.prompt_tokens is None else max(0, self.first_token - self.began)

    @property
    def decode_ns(self) -> int:
        """The nanoseconds from the first token to the last."""
        return max(0, self.ended - self.prefilled)

    def record(
        self, recorder: Recorder, span: OpenSpan, began: int, ended: int, may_load: bool
    ) -> None:
        """Gives the call's span its figures and its phases, between these Unix times.

        A runner loads its method in its first call, and repeats that load's times ever after.
        """
        prompt = SpanDetails(prompt_tokens=self.prompt_tokens)
        rate = _rate(self.generated_tokens, self.decode_ns)
        decoded = SpanDetails(generated_tokens=self.generated_tokens, tokens_per_second=rate)
        first_token = SpanDetails(time_to_first_token_ns=self.time_to_first_token)
        for fields in (prompt, decoded, first_token):
            span.add(fields)
        loaded = may_load and self.ended - self.load_began <= ended - began + _MS
        shift = began - (self.load_began if loaded else self.began)

        def phase(name: str, kind: Kind, start: int, end: int, details: SpanDetails) -> None:
            start, end = (min(max(began, moment + shift), ended) for moment in (start, end))
            rebased = SpanDetails(rebased=True)
            recorder.start(name, kind, details, rebased, at=start, parent=span).end(max(start, end))

        if loaded:
            phase("load_method", "load", self.load_began, self.load_ended, SpanDetails())
        if self.prompt_tokens is not None:
            phase("prefill", "execute", self.began, self.prefilled, prompt)
        phase("decode", "execute", self.prefilled, self.ended, decoded)


@dataclass
class GenerationTotals:
    """All the generations of one model."""

    calls: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    decode_ns: int = 0
    times_to_first_token: Counter[int] = field(default_factory=Counter)

    def add(self, generation: Generation) -> None:
        """Adds one generation to the totals."""
        self.calls += 1
        self.prompt_tokens += generation.prompt_tokens or 0
        self.generated_tokens += generation.generated_tokens
        self.decode_ns += generation.decode_ns
        if (waited := generation.time_to_first_token) is not None:
            self.times_to_first_token[waited] += 1

    def timing(self, name: str, fingerprint: str | None) -> GenerationTiming:
        """Returns the event that reports these totals."""
        waits = self.times_to_first_token
        return GenerationTiming(
            name=name,
            calls=self.calls,
            prompt_tokens=self.prompt_tokens,
            generated_tokens=self.generated_tokens,
            time_to_first_token_ns=percentile(waits, 50) if waits else None,
            tokens_per_second=_rate(self.generated_tokens, self.decode_ns),
            fingerprint=fingerprint,
            pid=os.getpid(),
        )
