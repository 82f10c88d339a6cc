"""What the client packs, the server unpacks."""

import json
from urllib.parse import parse_qsl, unquote

import httpx
from hypothesis import given
from hypothesis import strategies as st

from shared.spend.remote.route import RequestParts
from shared.spend.remote.routes import ROUTES

texts = st.text(min_size=1, max_size=20)
tags = st.dictionaries(texts.filter(lambda key: "=" not in key), st.text(max_size=20), min_size=1, max_size=3)


def over_the_wire(route, arguments):
    message = route.pack(arguments)
    url = httpx.URL("http://localhost" + route.url(message), params=message.query or None)
    path, _, query = url.raw_path.decode().partition("?")
    segments = zip(route.path.split("/")[1:], path.split("/")[3:], strict=True)
    named = {name[1:-1]: unquote(value) for name, value in segments if name.startswith("{")}
    body, additions = json.loads(json.dumps([message.body, message.additions]))
    return route.unpack(RequestParts(named, parse_qsl(query, keep_blank_values=True), body, additions))


@given(texts, texts, tags)
def test_any_text_arrives_as_it_was_sent(project, text, tagged):
    for name, arguments in {
        "get_agent_run": {"project_id": project, "run": text},
        "get_costs": {"project_id": project, "model": text, "tag": [f"{key}={value}" for key, value in tagged.items()]},
        "simulate_costs": {"project_id": project, "model": text, "time_range": "7d"},
        "budget_confirm": {"model": text, "input_tokens": 1, "tags": tagged, "no_record": False},
    }.items():
        assert over_the_wire(ROUTES[name], arguments) == arguments
