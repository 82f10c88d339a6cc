import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp import framing

anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["code", "message", "a"]), inner),
    max_leaves=4,
)
frames = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0")}, optional=dict.fromkeys(("id", "method", "params", "result", "error"), anything)
)


@given(st.binary() | frames.map(lambda frame: json.dumps(frame).encode()))
def test_any_line_is_a_message_or_a_rejection_that_can_be_sent(line):
    try:
        message = framing.decode(line)
    except framing.RejectedLine as rejected:
        message = rejected.reply
    assert json.loads(framing.encode(message))["jsonrpc"] == "2.0"


def nested(depth):
    return b'{"jsonrpc":"2.0","id":7,"method":"m","params":' + b'{"a":' * (depth - 1) + b"1" + b"}" * depth


def test_nesting_is_limited_to_64_and_brackets_in_text_do_not_count():
    assert framing.decode(nested(64)).id == 7
    assert framing.decode(b'{"jsonrpc":"2.0","id":7,"method":"' + b"[" * 200 + b'"}').id == 7
    for depth, request_id in ((65, 7), (100_000, 7)):
        with pytest.raises(framing.RejectedLine) as rejected:
            framing.decode(nested(depth))
        assert rejected.value.reply.id == request_id
