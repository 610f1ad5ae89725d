"""Interprets a collector's answer to an export, by the rules of OTLP."""

import contextlib
import email.utils
import enum
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import requests

from passlight import text
from passlight_exporters.values import Cleaner

MOST_ANSWER_BYTES = 4 << 20
"""The limit on an answer's size, after decompression, that OTLP recommends."""
_CHUNK_BYTES = 1 << 16
_LONGEST_EXPLANATION = 200

_RETRY_INFO = "google.rpc.retryinfo-bin"
_OUR_OWN_LIMIT = "CLIENT: "
"""How gRPC marks a message that this side, and not the collector, found too large."""
_STATUS_DETAILS = "grpc-status-details-bin"


class Result(enum.Enum):
    """What a collector did with a batch, and so what to do next."""

    TAKEN = enum.auto()
    RETRY = enum.auto()
    TOO_LARGE = enum.auto()
    UNSUPPORTED = enum.auto()
    REFUSED = enum.auto()


_HTTP = dict.fromkeys((429, 502, 503, 504), Result.RETRY)
_HTTP |= dict.fromkeys((404, 405, 501), Result.UNSUPPORTED) | {413: Result.TOO_LARGE}
_GRPC = dict.fromkeys(
    ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"),
    Result.RETRY,
) | {"UNIMPLEMENTED": Result.UNSUPPORTED}


@dataclass(frozen=True)
class SendResult:
    """The outcome of exporting one batch once."""

    result: Result
    reason: str = ""
    rejected: int = 0
    """How many items a collector refused while it answered with success."""
    retry_after: float = 0.0
    """The seconds that the collector asked to be left alone."""
    warning: str = ""
    """What a collector said about a batch that it took whole."""


class AnswerTooLarge(Exception):
    """An HTTP answer's body is over the limit. OTLP forbids sending that batch again."""


OVERSIZED = SendResult(Result.REFUSED, f"its answer is larger than {text.size(MOST_ANSWER_BYTES)}")


class GrpcError(Protocol):
    """The part of a failed gRPC call that is read here."""

    def code(self) -> enum.Enum:
        """Returns the status code."""

    def details(self) -> str | None:
        """Returns the status message."""

    def trailing_metadata(self) -> Iterable[tuple[str, bytes]] | None:
        """Returns the metadata that came with the status."""


def _explained(reason: str, explanation: str | None) -> str:
    """Adds a collector's own words to a reason, on one short line."""
    # Secrets are hidden first, because half of one would no longer be recognised.
    cleaned = Cleaner()({"words": explanation or ""})["words"]
    words = text.shorten(" ".join(cleaned.split()), _LONGEST_EXPLANATION)
    return f"{reason}: {words}" if words else reason


def _media_type(response: requests.Response) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def read_within_limit(response: requests.Response, **_: object) -> None:
    """Reads an answer's body, as a hook that requests calls first. Raises AnswerTooLarge."""
    body = bytearray()
    for chunk in response.iter_content(_CHUNK_BYTES):
        body += chunk
        if len(body) > MOST_ANSWER_BYTES:
            response.close()
            raise AnswerTooLarge
    # requests has no public way to hand back a body that was streamed.
    response._content = bytes(body)


def _explanation_in(response: requests.Response) -> str:
    """Returns the message in the body of an HTTP error. A web page has none."""
    from google.protobuf.message import DecodeError
    from google.rpc.status_pb2 import Status

    media_type = _media_type(response)
    if "html" in media_type:
        return ""
    if "protobuf" in media_type:
        with contextlib.suppress(DecodeError):
            return str(Status.FromString(response.content).message)
    if "json" in media_type:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return str(response.json()["message"])
    with contextlib.suppress(UnicodeDecodeError):
        return response.content.decode()
    return ""


def of_success(response: Any) -> SendResult:
    """Interprets a successful OTLP response, which may still reject some items, or warn."""
    fields = response.partial_success.ListFields()
    counts = [count for field, count in fields if "rejected" in field.name]
    message = response.partial_success.error_message
    if not counts:
        return SendResult(Result.TAKEN, warning=message and _explained("warns", message))
    reason = _explained("it rejected part of a batch", message)
    return SendResult(Result.TAKEN, reason, sum(counts))


def of_http_error(error: OSError) -> SendResult:
    """Interprets an HTTP request that got no answer."""
    if isinstance(error, requests.Timeout):
        return SendResult(Result.RETRY, "timed out")
    if isinstance(error, requests.exceptions.SSLError):
        return SendResult(Result.RETRY, "TLS error")
    return SendResult(Result.RETRY, "no connection")


def _retry_after(header: str) -> float:
    """Returns the seconds to wait. The header holds either a number of seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    with contextlib.suppress(ValueError, OverflowError):
        seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        return max(seconds, 0)
    return 0


def of_http(response: requests.Response, response_type: Any) -> SendResult:
    """Interprets an HTTP answer. `response_type` is its protobuf class, if the protocol has one."""
    if response.status_code >= 300:
        result = _HTTP.get(response.status_code, Result.REFUSED)
        wait = _retry_after(response.headers.get("Retry-After", ""))
        reason = _explained(f"HTTP {response.status_code}", _explanation_in(response))
        return SendResult(result, reason, retry_after=wait)
    media_type = _media_type(response)
    if response_type and "protobuf" in media_type:
        return of_success(response_type.FromString(response.content))
    if response.content.strip() and "json" not in media_type:
        reason = f"it answered with {media_type or 'text'}, so that port is no collector's"
        return SendResult(Result.REFUSED, reason)
    return SendResult(Result.TAKEN)


def _retry_info(error: GrpcError) -> float | None:
    """Returns the wait in a gRPC error's `RetryInfo`, which is sent alone or in its status."""
    from google.rpc.error_details_pb2 import RetryInfo
    from google.rpc.status_pb2 import Status

    metadata = dict(error.trailing_metadata() or ())
    details = Status.FromString(metadata.get(_STATUS_DETAILS, b"")).details
    encoded = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
    if _RETRY_INFO in metadata:
        encoded.append(metadata[_RETRY_INFO])
    if not encoded:
        return None
    seconds: float = RetryInfo.FromString(encoded[0]).retry_delay.ToNanoseconds() / 1e9
    return seconds


def of_grpc_error(error: GrpcError) -> SendResult:
    """Interprets a gRPC call that failed."""
    code = error.code().name
    wait = _retry_info(error)
    result = _GRPC.get(code, Result.REFUSED)
    if code == "RESOURCE_EXHAUSTED" and wait is not None:
        result = Result.RETRY
    elif code == "RESOURCE_EXHAUSTED" and _OUR_OWN_LIMIT in (error.details() or ""):
        return OVERSIZED
    elif code == "RESOURCE_EXHAUSTED" and "larger than" in (error.details() or ""):
        result = Result.TOO_LARGE
    return SendResult(result, _explained(f"gRPC {code}", error.details()), retry_after=wait or 0)
