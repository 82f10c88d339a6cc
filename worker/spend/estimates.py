"""Estimating a call's tokens: before it is sent, and when its reply breaks off before the vendor's count."""

from typing import NamedTuple

from msgspec.structs import replace

from shared.base.limits import KIB
from shared.spend.usage import MOST_UNITS, Tokens
from worker.base.usage import tokens
from worker.proxy.apis.base import ModelReply, ModelRequest

_BYTES_PER_TOKEN = 4
# Every request begins with the CLI's own prompt and tools, which a vendor often has in its cache from earlier runs.
_CLI_PROMPT_BYTES = 100 * KIB
# This stands for the longest answer where a request names none.
_USUAL_MAX_OUTPUT_TOKENS = 32_000
# A model that thinks sends nothing meanwhile, and is paid for all the same.
_HIDDEN_TOKENS_PER_SECOND = 50


class _Prompt(NamedTuple):
    size_bytes: int
    tokens: int


class Estimator:
    """A conversation's next request repeats its last, which the vendor has counted and cached, and adds to it."""

    def __init__(self) -> None:
        self._last_prompts: dict[str | None, _Prompt] = {}

    def learn(self, request: ModelRequest, counted: Tokens) -> None:
        self._last_prompts[request.model] = _Prompt(request.input_bytes, counted.input_tokens)

    def before_call(self, request: ModelRequest) -> Tokens:
        """Return the input that a request is expected to be charged for. It decides whether the call is admitted."""
        return self._input(request, _Prompt(_CLI_PROMPT_BYTES, 0))

    def at_most(self, request: ModelRequest) -> Tokens:
        """Return what a call uses if nothing is cached and its answer is as long as it may be."""
        return tokens(request.input_bytes // _BYTES_PER_TOKEN, 0, 0, _max_output(request))

    def for_broken_call(self, request: ModelRequest, reply: ModelReply | None, seconds: float) -> Tokens:
        """Return what to charge for a call that was sent, but whose final count never came."""
        counted = reply.tokens if reply else None
        known = counted or self._input(request, _Prompt(0, 0))
        streamed = reply.output_bytes // _BYTES_PER_TOKEN if reply else 0
        hidden = min(round(seconds * _HIDDEN_TOKENS_PER_SECOND), _max_output(request))
        output = min(max(known.output_tokens, streamed, hidden), MOST_UNITS)
        return replace(known, output_tokens=output, is_estimated=True)

    def _input(self, request: ModelRequest, at_first: _Prompt) -> Tokens:
        last = self._last_prompts.get(request.model, at_first)
        new_bytes = max(0, request.input_bytes - last.size_bytes)
        repeated = last.tokens * min(request.input_bytes, last.size_bytes) // max(1, last.size_bytes)
        return tokens(new_bytes // _BYTES_PER_TOKEN, repeated, 0, 0)


def _max_output(request: ModelRequest) -> int:
    return _USUAL_MAX_OUTPUT_TOKENS if request.max_output_tokens is None else request.max_output_tokens
