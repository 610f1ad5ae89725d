"""Delivers a run: one thread a route, each reading the folder at its own pace.

A batch that may be retried is sent until it is taken. One that is refused is counted, and the next
goes on. At the end a lane is given up once its collector has kept it waiting for too long. The time
that we take to read and encode is never held against a collector.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from passlight.delivery.answers import Result
from passlight.delivery.destinations import Route
from passlight.delivery.metrics import MetricEncoder
from passlight.delivery.replay import Encoder, LogEncoder, RunHeader, SpanEncoder, saved_spans
from passlight.store.deliveries import DeliveryState
from passlight.store.following import Follower
from passlight.store.records import count_records

_BATCH_LINES = 1024
_BATCH_BYTES = 1 << 20
_POLL = 0.5
_FIRST_BACKOFF, _LAST_BACKOFF, _CLOSING_BACKOFF = 0.1, 5.0, 0.3


class _Lane(threading.Thread):
    def __init__(
        self, folder: Path, route: Route, encoder: Encoder, closing: threading.Event
    ) -> None:
        super().__init__(daemon=True)
        self.route = route
        self.encoder = encoder
        self.sent = self.mirrored = 0
        self.last_taken = 0.0
        """When its collector last took a batch."""
        self.problem = "no answer"
        self.complete = self.unsupported = self.optional = False
        self.waiting_since: float | None = None
        """When its collector got the batch that it has neither taken nor refused."""
        self.follower = Follower(folder)
        self._refused = False
        self._closing = closing
        route.on_request = self._on_request

    def _on_request(self) -> None:
        self.waiting_since = self.waiting_since or time.monotonic()

    def run(self) -> None:
        try:
            while not self.unsupported:
                last = self._closing.is_set()
                records = self.follower.read(_BATCH_LINES, _BATCH_BYTES, last)
                if records is None and last:
                    self._send(self.encoder.finish())
                    break
                self._send(self.encoder.feed(records or ()))
                if records is None:
                    self._closing.wait(_POLL)
        except Exception as error:
            self.problem = f"{type(error).__name__}: {error}"
        else:
            self.complete = not self._refused

    def _send(self, batch: Sequence[Any]) -> None:
        backoff = _FIRST_BACKOFF
        while batch:
            attempt = self.route.export(batch[0] if self.route.signal == "metrics" else batch)
            if attempt.result is Result.RETRY:
                self.problem = attempt.reason
                backoff = min(2 * backoff, _LAST_BACKOFF)
                if attempt.retry_after:
                    time.sleep(attempt.retry_after)
                elif self._closing.is_set():
                    time.sleep(min(backoff, _CLOSING_BACKOFF))
                else:
                    self._closing.wait(backoff)
                continue
            self.waiting_since = None
            if attempt.result is Result.TOO_LARGE and len(batch) > 1:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
            elif attempt.result is Result.UNSUPPORTED and self.optional:
                # Jaeger takes traces alone, and the facts reach it on their spans.
                self.unsupported = True
            elif attempt.result is not Result.TAKEN:
                self.problem, self._refused = attempt.reason, True
            else:
                self._taken(batch, attempt.rejected)
                if attempt.rejected:
                    self.problem, self._refused = attempt.reason, True
            return

    def _taken(self, batch: Sequence[Any], rejected: int) -> None:
        if self.route.signal == "traces":
            self.sent += saved_spans(batch) - rejected
            self.mirrored += sum(len(span.events) for span in batch)
        elif self.route.signal == "logs":
            self.sent += len(batch) - rejected
        self.last_taken = time.monotonic()


class Delivery:
    """Begins at once, and keeps up with the run until `finish`."""

    def __init__(
        self, folder: Path, routes: Sequence[Route], skip_hosted: bool = False, sample: bool = False
    ) -> None:
        self._folder = folder
        self._closing = threading.Event()
        header = RunHeader.of(folder)
        encoders: dict[str, Callable[[Route], Encoder]] = {
            "traces": lambda route: SpanEncoder(header, route.flat, skip_hosted, sample),
            "logs": lambda route: LogEncoder(header),
            "metrics": lambda route: MetricEncoder(header, route.exporter),
        }
        self._lanes = [_Lane(folder, r, encoders[r.signal](r), self._closing) for r in routes]
        traced = {route.destination for route in routes if route.signal == "traces"}
        for lane in self._lanes:
            lane.optional = lane.route.signal != "traces" and lane.route.destination in traced
            lane.start()

    @property
    def sent(self) -> int:
        """How many records collectors have taken so far."""
        return sum(lane.sent for lane in self._lanes)

    def finish(
        self, first: float, patience: float, progress: Callable[[int], None]
    ) -> DeliveryState:
        """Waits `first` seconds for a batch to be taken, and then `patience` after each one.

        `progress` is called with the number of records sent, a few times a second.
        """
        began = told = time.monotonic()
        self._closing.set()
        while alive := [lane for lane in self._lanes if lane.is_alive()]:
            now, moved = time.monotonic(), max(lane.last_taken for lane in self._lanes)
            waits = [max(lane.waiting_since or now, began, moved) for lane in alive]
            if now - max(waits) > (patience if moved > began else first):
                break
            if now - told > 0.25:
                told = now
                progress(self.sent)
            time.sleep(0.02)
        unreadable = max((lane.follower.unreadable for lane in self._lanes), default=0)
        return self._with_shortfall(DeliveryState(sent=self.sent, done=True, unreadable=unreadable))

    def _with_shortfall(self, state: DeliveryState) -> DeliveryState:
        stuck = [lane for lane in self._lanes if not lane.complete]
        if not stuck:
            return state
        counts = count_records(self._folder)
        has_logs = {
            lane.route.destination
            for lane in self._lanes
            if lane.route.signal == "logs" and not lane.unsupported
        }
        missing: dict[str, int] = defaultdict(int)
        for lane in stuck:
            destination, signal = lane.route.destination, lane.route.signal
            due = {"traces": counts.spans - lane.encoder.skipped, "logs": counts.facts}.get(
                signal, 0
            )
            missing[destination] += due - lane.sent
            if signal == "traces" and destination not in has_logs:
                missing[destination] += counts.facts - lane.mirrored
        problems = {lane.route.destination: lane.problem for lane in reversed(stuck)}
        reason = " and ".join(f"{destination} ({why})" for destination, why in problems.items())
        return replace(state, failed_at=reason, undelivered=max(0, *missing.values()) or None)
