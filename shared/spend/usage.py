"""What one call to a model used, as its caller reports it."""

import re
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

MOST_UNITS = 100_000_000
# A call can get ten tags each from the environment, its check and its confirmation.
_MOST_TAGS = 30
# The `sdk_instance_id` of a task's calls.
WORKER = "worker"
_DATE_SUFFIX = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


def _text(shortest: int, longest: int) -> Meta:
    return Meta(min_length=shortest, max_length=longest, pattern=r"^[^\x00]*$")


Count: TypeAlias = Annotated[int, Meta(ge=0, le=MOST_UNITS)]
Quantity: TypeAlias = Annotated[float, Meta(ge=0, le=MOST_UNITS)]
Label: TypeAlias = Annotated[str, _text(1, 32)]
Name: TypeAlias = Annotated[str, _text(1, 256)]
Model: TypeAlias = Annotated[str, _text(1, 2048)]
Provider: TypeAlias = Annotated[str, _text(1, 64), Meta(description="Such as anthropic, openai or ollama.")]
TagKey: TypeAlias = Annotated[str, _text(1, 64)]
TagValue: TypeAlias = Annotated[str, _text(0, 256)]
Tags: TypeAlias = Annotated[
    dict[TagKey, TagValue], Meta(max_length=10, description="Up to 10 texts of 256 chars, under keys of 64.")
]
CallId: TypeAlias = Annotated[
    str,
    Meta(
        pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$(?!\n)",
        description="A UUID. Each is charged once, so keep it across retries.",
    ),
]
Modality: TypeAlias = Literal["text", "image", "audio", "video", "embedding"]
CallStatus: TypeAlias = Literal["success", "error", "budget_denied"]


class Reported(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of the structs that callers report. Unknown fields are refused."""


class Tokens(Reported, frozen=True, kw_only=True):
    """A call's token counts. The first two are totals, and the others are parts of those totals."""

    input_tokens: Annotated[Count, Meta(description="All of the input, cached tokens included.")] = 0
    output_tokens: Annotated[Count, Meta(description="All of the output, reasoning included.")] = 0
    cached_input_tokens: Count = 0
    cache_creation_5m_tokens: Count = 0
    cache_creation_1h_tokens: Count = 0
    audio_input_tokens: Count = 0
    image_input_tokens: Count = 0
    tool_use_input_tokens: Count = 0
    reasoning_tokens: Count = 0
    audio_output_tokens: Count = 0
    image_output_tokens: Count = 0
    accepted_prediction_tokens: Count = 0
    rejected_prediction_tokens: Count = 0
    is_estimated: bool = False

    @property
    def cache_tokens(self) -> int:
        return self.cached_input_tokens + self.cache_creation_5m_tokens + self.cache_creation_1h_tokens


class Media(Reported, frozen=True, kw_only=True):
    """A call's usage other than tokens. None means that a quantity was not observed, and 0 that it was not billed."""

    image_count: Count | None = None
    generation_count: Count | None = None
    input_characters: Count | None = None
    video_seconds: Quantity | None = None
    audio_seconds: Quantity | None = None
    resolution: Label | None = None
    quality: Label | None = None
    is_estimated: bool = False


class Receipt(Reported, frozen=True, kw_only=True):
    """Everything that is known about one call."""

    call_id: CallId
    attempt_index: Count = 0
    timestamp: Annotated[datetime, Meta(tz=True)]
    sdk_instance_id: Name
    provider: Name
    model: Model
    status: CallStatus
    modality: Modality = "text"
    input_tokens: Count
    output_tokens: Count
    token_details: Tokens | None = None
    media_usage: Media | None = None
    # Solwyn's API requires a number here, so 0 stands for a call that nobody timed.
    latency_ms: Quantity
    service_tier: Label | None = None
    provider_region: Label | None = None
    agent_run_id: Name | None = None
    parent_agent_run_id: Name | None = None
    agent_run_name: Name | None = None
    tags: dict[TagKey, TagValue] | None = None
    is_model_fallback: bool
    is_provider_fallback: bool = False
    requested_provider: Provider | None = None
    requested_model: Model | None = None
    failover_reason: Label | None = None
    failover_error_class: Name | None = None
    deny_source: Label | None = None
    deny_reason: Name | None = None
    denied_by_period: Label | None = None
    estimated_output_bound: Count | None = None

    @property
    def tokens(self) -> Tokens:
        return self.token_details or Tokens(input_tokens=self.input_tokens, output_tokens=self.output_tokens)

    @property
    def latency_microseconds(self) -> int:
        return round(self.latency_ms * 1000)

    @property
    def is_from_transcript(self) -> bool:
        """Whether the call was read from an agent's transcript, which lists only successful calls and no timings."""
        return self.sdk_instance_id == WORKER and self.status == "success" and not self.latency_microseconds

    @property
    def has_usage(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.media_usage)


def model_names(model: str) -> tuple[str, ...]:
    """Return a model's name in lower case, followed by its undated form if the name ends in a date.

    An API answers under a dated name, such as gpt-4o-2024-08-06, where people write gpt-4o.
    """
    exact = model.lower()
    return tuple(dict.fromkeys((exact, _DATE_SUFFIX.sub("", exact))))


def receipt_problem(receipt: Receipt) -> str | None:
    """Return a message that says what is invalid in a receipt, or None if nothing is."""
    tokens = receipt.tokens
    if (tokens.input_tokens, tokens.output_tokens) != (receipt.input_tokens, receipt.output_tokens):
        return "token_details: its totals must be those of input_tokens and output_tokens."
    if tokens.cache_tokens > tokens.input_tokens:
        return "input_tokens: it includes the cached and cache-creation tokens, so it cannot be less than their sum."
    if len(receipt.tags or ()) > _MOST_TAGS:
        return f"tags: at most {_MOST_TAGS}."
    return None
