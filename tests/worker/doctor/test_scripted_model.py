import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker.doctor.scripted_model import ScriptedModel

pytestmark = pytest.mark.anyio

PATHS = ("/v1/messages", "/responses", "/v1beta/models/m:streamGenerateContent", "/v1beta/models/m:generateContent")
KEYS = st.sampled_from(["tools", "input", "name", "functionDeclarations", "model"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["Bash", "exec", "exec_command"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


async def test_only_a_call_with_the_key_is_answered_and_a_side_call_does_not_use_up_the_command():
    model = ScriptedModel("zzcommand", "zzoutput")
    offer = {"tools": [{"name": "Bash"}]}
    async with model.serving(), httpx.AsyncClient(base_url=model.url, trust_env=False) as client:
        assert (await client.post(PATHS[0], json=offer, headers={"x-api-key": "another"})).status_code == 401
        client.headers["x-api-key"] = model.key
        with pytest.raises(httpx.RemoteProtocolError):
            await client.post(PATHS[0], content=b"{")
        replies = [(await client.post(PATHS[0], json=request)).text for request in ({}, offer, offer)]
        assert ["zzcommand" in reply for reply in replies] == [False, True, False]
        assert not model.has_heard_output
        await client.post(PATHS[0], json={"messages": "zzoutput"})
        assert model.has_heard_output


@given(st.lists(st.tuples(st.sampled_from(PATHS), st.dictionaries(KEYS, VALUES)), max_size=4))
def test_whatever_it_is_asked_it_answers_and_gives_its_command_at_most_once(requests):
    model = ScriptedModel("zzcommand", "zzoutput")
    answers = [model._answer(path, json.dumps(request).encode()) for path, request in requests]
    assert all(status == 200 for status, _, _ in answers)
    assert sum("zzcommand" in body for _, _, body in answers) == model.has_sent_command
