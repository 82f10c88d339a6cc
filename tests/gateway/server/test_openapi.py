"""The route table and the server's plain replies, against the OpenAPI document that solwyn-cli ships."""

import json
from pathlib import Path

import jsonschema
import pytest

from scripts.benchmarks import peers
from shared.spend.remote.route import PREFIX, RequiredCredential
from shared.spend.remote.routes import ROUTES
from tests.support.ledger import tokens_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

THEIRS = [route for route in ROUTES.values() if route.reply]


@pytest.fixture(scope="module")
def document():
    (snapshot,) = Path(peers.python(*peers.SOLWYN)).parents[1].glob("lib/*/*/solwyn_cli/spec/openapi_snapshot.json")
    document = json.loads(snapshot.read_text())
    for schema in document["components"]["schemas"].values():
        if "properties" in schema:
            schema["additionalProperties"] = False
    return document


def described(document, route):
    found = document["paths"][PREFIX + route.path.replace("{run}", "{run_id}")][route.method.lower()]
    return found, found["responses"][str(route.status)]["content"]["application/json"]["schema"]


def test_the_table_has_its_paths_parameters_and_required_fields(document):
    def compare(shape, schema):
        schema = schema.get("anyOf", [schema])[0]
        schema = document["components"]["schemas"][schema.get("items", schema)["$ref"].rpartition("/")[2]]
        assert set(schema.get("required", ())) == shape.required
        assert shape.fields.keys() <= schema["properties"].keys()
        for name, inner in shape.fields.items():
            if inner:
                compare(inner, schema["properties"][name])

    for route in THEIRS:
        operation, schema = described(document, route)
        compare(route.reply, schema)
        named = {parameter["name"].removesuffix("<key>") for parameter in operation.get("parameters", ())}
        assert route.query.keys() <= named, route.name


@pytest.mark.anyio
async def test_a_figure_that_was_not_measured_still_fits_its_schema(document, team, clock):
    clock.set("2027-03-01T12:00:00Z")
    login = await team.login("owner")
    for name in ("get_overview", "get_forecast", "get_cost_baseline", "get_unit_economics", "get_cost_drift"):
        response = await team.get(ROUTES[name].path.format(project_id="default"), login)
        jsonschema.validate(response.json(), document | described(document, ROUTES[name])[1])


@pytest.mark.anyio
async def test_every_plain_read_fits_its_schema_with_no_field_to_spare(document, team):
    call = {"provider": "openai", "model": "gpt-4o", "agent_run_id": "job", "tags": {"team": "web"}}
    await team.owner.ok("budget.set", {"limit_usd": 1})
    for condition in (
        {"type": "scoped_budget", "scope": "model", "match": "gpt-4o", "limit": 1},
        {"type": "runaway_run", "spend_threshold_usd": 1},
    ):
        await team.owner.ok("budget.rule.add", {"condition": condition})
    await team.owner.ok("budget.account_alert.set", {"spend_threshold_usd": 1})
    await team.owner.ok("record_call", call | {"input_tokens": tokens_for(1), "is_model_fallback": True})
    await team.owner.ok("budget_check", call | {"estimated_input_tokens": 1})
    login, key = await team.login("owner"), await team.key()
    await team.invite("new@example.com")
    misfits = {}
    for route in (route for route in THEIRS if route.method == "GET" and not route.recovers):
        path = route.path.format(project_id="default", run="job")
        response = await team.get(f"{path}?key=team", key if route.needs is RequiredCredential.KEY else login)
        assert response.status_code == 200, route.name
        validator = jsonschema.Draft202012Validator(document | described(document, route)[1])
        if errors := [error.json_path for error in validator.iter_errors(response.json())]:
            misfits[route.name] = errors
    # They describe a subscription, which a self-hosted ledger lacks.
    assert misfits.keys() == {"plan_status", "plan_catalog"}, misfits
