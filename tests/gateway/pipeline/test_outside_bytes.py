"""Whatever a caller sends, and whatever an agent writes, gets an answer or a refusal and never a crash."""

import base64
import json
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.calls.arguments import schema_of
from gateway.calls.call import Role
from gateway.operations import registry
from shared.base import clock, ids
from shared.installation.providers import DEFAULT_AGENTS
from shared.tasks.endings import ModelCall
from worker.providers import PROVIDERS
from worker.spend.transcript_reader import TranscriptReader

TEXTS = [
    "",
    " ",
    "a",
    "%_!",
    "'\"\\",
    "a=b",
    "İß",
    "\U0001f600",
    "\u202e",
    "x" * 64,
    "x" * 256,
    "..",
    "/",
    "0",
    "\0",
    "a\nb",
]
MOMENTS = ["0001-01-01T00:00:00+23:59", "1970-01-01T00:00:00Z", "2027-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59"]
POSITIONS = [
    0,
    -1,
    2**63,
    1e300,
    "",
    "\0",
    [],
    [0, ""],
    [1, 1],
    ["", 0],
    [2**61, "\0"],
    [0, 0, ""],
    ["total_cost", 0, "\0"],
    None,
]
# These wait, or act outside the store.
LEFT_OUT = {"task.wait", "task.run"}


def value_for(name, schema, chance, known):
    if "anyOf" in schema:
        return value_for(name, chance.choice(schema["anyOf"]), chance, known)
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if name == "cursor":
        return base64.urlsafe_b64encode(json.dumps(chance.choice(POSITIONS)).encode()).decode()
    match schema.get("type"):
        case "object" if "properties" in schema:
            chosen = (key for key in schema["properties"] if key in schema.get("required", ()) or chance.random() < 0.2)
            return {key: value_for(key, schema["properties"][key], chance, known) for key in chosen}
        case "object":
            return {chance.choice(TEXTS): chance.choice(TEXTS)}
        case "array":
            return [value_for(name, schema.get("items", {}), chance, known) for _ in range(chance.randint(1, 2))]
        case "boolean":
            return chance.random() < 0.5
        case "integer" | "number":
            return chance.choice([schema.get("minimum", 0), 1, schema.get("maximum", 2**70)])
    if schema.get("format") == "date-time":
        return chance.choice(MOMENTS)
    return known[name] if name in known and chance.random() < 0.8 else chance.choice(TEXTS)


@pytest.mark.anyio
@pytest.mark.parametrize("rounds", [8, pytest.param(150, marks=pytest.mark.full)])
async def test_no_operation_fails_on_arguments_at_the_edges_of_its_schema(operator, rounds):
    chance, task = random.Random(rounds), await operator.ended(result="done")
    held = await operator.ok("budget_check", {"provider": "openai", "model": "gpt-4o", "estimated_input_tokens": 1})
    known = {"task_id": task["task_id"], "id": task["task_id"], "reservation_id": held["reservation_id"]}
    known |= {"provider": "openai", "model": "gpt-4o", "folder": str(operator.workspace), "call_id": ids.random_id()}
    for _ in range(rounds):
        for operation in registry.offered_to(Role.OPERATOR):
            if operation.name not in LEFT_OUT:
                arguments = value_for("", schema_of(operation.arguments), chance, known)
                error = (await operator.call(operation.name, arguments))["error"]
                assert not error or error["code"] != "operation_failed", (operation.name, arguments)


KEYS = [
    "type",
    "message",
    "payload",
    "usage",
    "tokens",
    "id",
    "response_id",
    "model",
    "input_tokens",
    "input",
    "cached",
]
leaves = (
    st.none()
    | st.integers()
    | st.floats()
    | st.sampled_from(["assistant", "gemini", "token_usage_record", "c", "\ud83d", "\0"])
)
parts = st.recursive(leaves, lambda inner: st.dictionaries(st.sampled_from(KEYS), inner, max_size=4), max_leaves=6)


@given(st.sampled_from(DEFAULT_AGENTS), leaves, parts, st.sampled_from([*MOMENTS, "2027-01-01", 5]), st.binary())
def test_any_transcript_gives_calls_that_can_be_stored(tmp_path, name, word, used, timestamp, noise):
    call = {"id": word, "response_id": word, "session_id": "c", "model": word, "usage": used, "tokens": used}
    entries = (
        call | {"type": kind, "message": call, "payload": call, "timestamp": timestamp}
        for kind in ("assistant", "gemini", "token_usage_record")
    )
    transcripts = PROVIDERS[name].transcripts
    (path := tmp_path / transcripts.pattern.format(id="c").replace("*", "x")).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\n".join([noise, *(json.dumps(entry).encode() for entry in entries), b""]))
    for call in TranscriptReader(transcripts, tmp_path, clock.now()).read("c", is_last=True):
        assert b"\0" not in (call.id + call.model).encode()
        assert msgspec.json.decode(msgspec.json.encode(call), type=ModelCall) == call
