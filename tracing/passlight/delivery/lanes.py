"""Delivers a run with one thread, called a lane, for each route. Each reads at its own pace.

A batch that may be retried is sent until it is taken. A batch that is refused is counted, and the
lane goes on to the next. At the end, a lane is given up once its collector has kept it waiting for
too long. The time spent reading and encoding never counts against a collector.
"""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from passlight.delivery.answers import Result, SendResult
from passlight.delivery.destinations import Route
from passlight.delivery.metrics import MetricEncoder
from passlight.delivery.replay import Encoder, LogEncoder, RunHeader, SpanEncoder, saved_spans
from passlight.store.deliveries import DeliveryState
from passlight.store.following import Follower
from passlight.store.records import count_records

_BATCH_LINES = 1024
_BATCH_BYTES = 1 << 20
_POLL = 0.5
"""The seconds between two looks for new records."""
_FIRST_BACKOFF = 0.1
_LAST_BACKOFF = 5.0
"""The wait between retries doubles from the first backoff up to this many seconds."""
_CLOSING_BACKOFF = 0.3
"""The longest wait between retries while the script is waiting to exit."""
_FOR_GOOD = 1e9
"""A wait in seconds that outlasts any run, and that `time.sleep` still accepts."""
_JITTER = 0.2
"""The share by which a wait varies at random, so that many senders do not retry together."""


def retry_wait(asked: float, backoff: float) -> float:
    """Returns the seconds before a retry: at least what the collector asked, or else a backoff."""
    chance = random.SystemRandom()
    if asked:
        return asked * chance.uniform(1, 1 + _JITTER)
    return backoff * chance.uniform(1 - _JITTER, 1 + _JITTER)


class _Lane(threading.Thread):
    """The thread that reads the run folder, encodes its records, and sends them along one route."""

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
        self.refused = False
        self.warning = ""
        """The last thing that its collector said about a batch that it took whole."""
        self._closing = closing
        route.on_request = self._on_request

    def _on_request(self) -> None:
        self.waiting_since = self.waiting_since or time.monotonic()

    def run(self) -> None:
        """Sends records as they are written, until the delivery is closing and none is left."""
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
            self.complete = not self.refused

    def _pause(self, attempt: SendResult, backoff: float) -> None:
        """Waits before a retry: as long as the collector asked, or else for the backoff."""
        if attempt.retry_after or self._closing.is_set():
            seconds = retry_wait(attempt.retry_after, min(backoff, _CLOSING_BACKOFF))
            time.sleep(min(seconds, _FOR_GOOD))
        else:
            self._closing.wait(retry_wait(0, backoff))

    def _export(self, batch: Sequence[Any]) -> SendResult:
        """Exports the batch again and again, until the collector takes or refuses it."""
        payload = batch[0] if self.route.signal == "metrics" else batch
        backoff = _FIRST_BACKOFF
        while (attempt := self.route.export(payload)).result is Result.RETRY:
            self.problem = attempt.reason
            backoff = min(2 * backoff, _LAST_BACKOFF)
            self._pause(attempt, backoff)
        self.waiting_since = None
        return attempt

    def _send(self, batch: Sequence[Any]) -> None:
        """Sends a batch, in halves if it is too large, and counts what became of it."""
        if not batch:
            return
        attempt = self._export(batch)
        if attempt.result is Result.TOO_LARGE and len(batch) > 1:
            self._send(batch[: len(batch) // 2])
            self._send(batch[len(batch) // 2 :])
            return
        if attempt.result is Result.UNSUPPORTED and self.optional:
            # Jaeger takes only traces. The events still reach it, on their spans.
            self.unsupported = True
            return
        if attempt.result is Result.TAKEN:
            self._taken(batch, attempt.rejected)
            self.warning = attempt.warning or self.warning
        if attempt.result is not Result.TAKEN or attempt.rejected:
            self.problem = attempt.reason
            self.refused = True

    def _taken(self, batch: Sequence[Any], rejected: int) -> None:
        if self.route.signal == "traces":
            self.sent += saved_spans(batch) - rejected
            self.mirrored += sum(len(span.events) for span in batch)
        elif self.route.signal == "logs":
            self.sent += len(batch) - rejected
        self.last_taken = time.monotonic()


class Delivery:
    """The delivery of one run. It begins at once, and keeps up with the run until `finish`."""

    def __init__(
        self, folder: Path, routes: Sequence[Route], skip_hosted: bool = False, sample: bool = False
    ) -> None:
        """`skip_hosted` leaves out the spans that the application's own provider was given.

        With `sample`, the sampler in OTEL_TRACES_SAMPLER decides which traces are sent.
        """
        self._folder = folder
        self._closing = threading.Event()
        header = RunHeader.of(folder)
        encoders: dict[str, Callable[[Route], Encoder]] = {
            "traces": lambda route: SpanEncoder(header, route.flat, skip_hosted, sample),
            "logs": lambda route: LogEncoder(header),
            "metrics": lambda route: MetricEncoder(header, route.exporter),
        }
        self._lanes = [
            _Lane(folder, route, encoders[route.signal](route), self._closing) for route in routes
        ]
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
        """Sends the rest of the run, and returns the outcome.

        It waits `first` seconds for a batch to be taken, and then `patience` seconds after each
        batch. `progress` is called a few times a second with the number of records sent.
        """
        began = told = time.monotonic()
        self._closing.set()
        while alive := [lane for lane in self._lanes if lane.is_alive()]:
            now = time.monotonic()
            moved = max(lane.last_taken for lane in self._lanes)
            waits = [max(lane.waiting_since or now, began, moved) for lane in alive]
            if now - max(waits) > (patience if moved > began else first):
                break
            if now - told > 0.25:
                told = now
                progress(self.sent)
            time.sleep(0.02)
        unreadable = max((lane.follower.unreadable for lane in self._lanes), default=0)
        warned = (lane for lane in self._lanes if lane.warning)
        warnings = tuple(dict.fromkeys(f"{one.route.destination} {one.warning}" for one in warned))
        state = DeliveryState(sent=self.sent, done=True, unreadable=unreadable, warnings=warnings)
        return self._with_shortfall(state)

    def _takes_logs(self, destination: str) -> bool:
        return any(
            lane.route.destination == destination
            and lane.route.signal == "logs"
            and not lane.unsupported
            for lane in self._lanes
        )

    def _with_shortfall(self, state: DeliveryState) -> DeliveryState:
        """Adds to the state which destinations lack records, why, and how many they lack."""
        stuck = [lane for lane in self._lanes if not lane.complete]
        if not stuck:
            return state
        counts = count_records(self._folder)
        missing: dict[str, int] = defaultdict(int)
        for lane in stuck:
            destination = lane.route.destination
            signal = lane.route.signal
            due = {"traces": counts.spans - lane.encoder.skipped, "logs": counts.facts}
            missing[destination] += due.get(signal, 0) - lane.sent
            if signal == "traces" and not self._takes_logs(destination):
                missing[destination] += counts.facts - lane.mirrored
        problems = {lane.route.destination: lane.problem for lane in reversed(stuck)}
        reason = " and ".join(f"{destination} ({why})" for destination, why in problems.items())
        state = replace(state, refused=any(lane.refused for lane in stuck))
        return replace(state, failed_at=reason, undelivered=max(0, *missing.values()) or None)
