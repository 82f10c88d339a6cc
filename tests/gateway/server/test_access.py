"""Keys, logins and roles, on every route."""

import json

import pytest

from shared.base import ids, limits
from shared.base.clock import DAY, HOUR, MINUTE
from shared.spend.remote.route import RequiredCredential
from shared.spend.remote.routes import ROUTES
from shared.spend.team import digest_of, new_secret
from tests.support.ledger import CHEAP, planned, receipt, tokens_for
from tests.support.team import bearer

pytestmark = pytest.mark.anyio

PASSWORD = "correct horse battery"
MARK = "confidential"
OF_PROJECTS = (
    *("projects", "spend_rules", "holds", "held_totals", "spent_totals", "agent_runs", "spend_events", "spend_hours"),
    *("spend_tags", "alerts", "uncounted", "untracked_surfaces", "api_keys", "prices", "members", "invitations"),
    "journal",
)


async def send(team, route, token, arguments=None, *, plain=False, smuggled=None):
    arguments = {"project_id": "default", "run": "r", "operation_id": ids.ordered_id(), "events": []} | (
        arguments or {}
    )
    if route.listed:
        arguments.setdefault(route.listed, [])
    unused = [
        name for name in ("project_id", "run", "events") if f"{{{name}}}" not in route.path and name != route.listed
    ]
    message = route.pack({name: value for name, value in arguments.items() if name not in unused})
    smuggled = smuggled or {}
    headers = bearer(token) | ({} if plain else {"solar-additions": json.dumps(message.additions | smuggled)})
    body = message.body | smuggled if isinstance(message.body, dict) else message.body
    query = [*message.query, *smuggled.items()]
    return await team.http.request(route.method, route.url(message), params=query, headers=headers, json=body)


async def test_a_key_of_one_project_reads_and_changes_nothing_of_another_on_any_route(team):
    theirs, _ = await team.project(MARK, 50), await team.project("mine")
    their_key, my_key = await team.key(MARK), await team.key("mine")
    run_id, key = ids.ordered_id(), ids.ordered_id()
    whose = {"agent_run_id": MARK, "tags": {MARK: MARK}}
    event = receipt("2027-01-01T00:00:00Z", tokens_for(60), **whose)
    request = {"run_id": run_id, "name": "run", "provider": "acme", "tags": {}, "nanodollars": 10**9}
    batch = await send(team, ROUTES["budget_check_batch"], their_key, {"checks": [planned(1)], "operation_id": key})
    reservation = {"reservation_id": batch.json()["items"][0]["result"]["reservation_id"]}
    await team.post("/solar/ledger.hold_run", their_key, {"wish": request})
    await team.post("/metadata/ingest", their_key, [event])
    # Each names something of theirs.
    aimed = {
        "budget_check": planned(1, agent_run_id=run_id),
        "budget_confirm": reservation,
        "budget_release": reservation,
        "budget_check_batch": {"checks": [planned(1)], "operation_id": key},
        "budget_check_batch/recover": {"operation_id": key},
        "ledger.ingest": {"events": [receipt(event["timestamp"], 1, call_id=event["call_id"], agent_run_id=run_id)]},
        "ledger.hold_run": {"wish": request},
        "ledger.end_run": {"run_id": run_id, "is_unaccounted": True},
        "get_agent_run": {"run": MARK},
        "list_tag_values": {"key": "other"},
        "simulate_costs": CHEAP,
    }

    async def state():
        rows = [row for table in OF_PROJECTS for row in await team.owner.sql(f"SELECT * FROM {table}")]
        return {row for row in rows if theirs in row or not any(str(cell).startswith("proj_") for cell in row)}

    before, served = await state(), set()
    for route in reversed(ROUTES.values()):
        for project, smuggled in (("mine", None), ("mine", {"project_id": theirs}), ("mine", {"account": True})):
            given = aimed.get(route.name, {}) | {"project_id": project}
            response = await send(team, route, my_key, given, smuggled=smuggled)
            assert response.status_code < 500, route.name
            assert not any(word in response.text for word in (theirs, MARK, *reservation.values())), route.name
            served |= {route.name} if response.is_success else set()
        if "{project_id}" in route.path:
            for project in (theirs, MARK, "no-such-project"):
                assert (await send(team, route, my_key, {"project_id": project})).status_code == 403, route.name
    assert await state() == before
    reads = {route.name for route in ROUTES.values() if route.needs is RequiredCredential.EITHER} - {"get_agent_run"}
    assert reads | {"budget_check", "ledger.ingest", "ledger.hold_run", "ledger.end_run"} <= served


async def test_each_route_turns_away_whoever_lacks_what_it_needs(team):
    holders = {
        await team.key(scope="read_only"): {RequiredCredential.EITHER, RequiredCredential.KEY},
        await team.key(): {RequiredCredential.EITHER, RequiredCredential.KEY, RequiredCredential.FULL_KEY},
        await team.login("member"): {RequiredCredential.EITHER, RequiredCredential.LOGIN},
        await team.login("admin"): {RequiredCredential.EITHER, RequiredCredential.LOGIN, RequiredCredential.ADMIN},
        new_secret("sk_proj_"): set(),
        "nonsense": set(),
    }
    for token, met in holders.items():
        for route in ROUTES.values():
            status = (await send(team, route, token, plain=True)).status_code
            assert (status in (401, 403), status < 500) == (route.needs not in met, True), route.name


async def test_a_key_ends_when_it_is_revoked_or_its_grace_runs_out_and_is_never_stored(team, clock):
    async def works(*keys):
        return [(await team.get("/auth/key", key)).status_code == 200 for key in keys]

    old, new = await team.key(scope="read_only"), new_secret("sk_proj_")
    (listed,) = (await team.owner.ok("key.list"))["keys"]
    rotation = {"key_id": listed["key_id"], "digest": digest_of(new), "grace_hours": 1}
    rotated = await team.owner.ok("key.rotate", rotation)
    assert (await works(old, new), rotated["scope"]) == ([True, True], "read_only")
    clock.ahead += HOUR
    assert await works(old, new) == [False, True]
    await team.owner.ok("key.revoke", {"key_id": rotated["key_id"][:10]})
    assert await works(old, new) == [False, False]
    stored = b"".join(path.read_bytes() for path in (team.owner.workspace / "server").glob("state.sqlite*"))
    assert (digest_of(new).encode() in stored, new[8:].encode() in stored) == (True, False)


async def test_nobody_gives_or_takes_a_role_above_their_own_and_removal_ends_a_login(team):
    admin, _, member = [await team.login(role) for role in ("admin", "owner", "member")]

    async def status(operation, email, **more):
        return (await team.post(f"/solar/team.{operation}", admin, {"email": email} | more)).status_code

    assert await status("invite", "new@example.com", role="owner", digest="0" * 64) == 403
    assert await status("set_role", "admin@example.com", role="owner") == 403
    assert await status("set_role", "owner@example.com", role="member") == 403
    assert await status("remove", "owner@example.com") == 403
    assert await status("invite", "Member@example.com", digest="0" * 64) == 409
    assert await status("invite", "new@example.com", role="admin", digest="0" * 64) == 200
    assert await status("remove", "member@example.com") == 200
    assert (await team.get("/projects", member)).status_code == 401
    await team.owner.ok("team.remove", {"email": "admin@example.com"})
    assert (await team.owner.ok("list_team_invites"))["invitations"] == []


@pytest.mark.full
async def test_an_invitation_works_once_and_failed_sign_ins_are_limited(team, clock):
    async def post(path, **body):
        return await team.http.post(f"/api/v1{path}", json={"password": PASSWORD} | body)

    late = await team.invite("late@example.com")
    clock.ahead += 7 * DAY
    token = await team.invite("ada@example.com")
    assert [(await post("/solar/join", token=one)).status_code for one in (late, token, token)] == [401, 200, 401]
    wrong = [(await post("/auth/login", email="ada@example.com", password="guess")).status_code for _ in range(6)]
    assert wrong == [401] * 5 + [429]
    assert (await post("/auth/login", email="ADA@example.com")).status_code == 429
    clock.ahead += 15 * MINUTE
    login = (await post("/auth/login", email="ADA@example.com")).json()["access_token"]
    assert (await team.get("/account/me", login)).json()["email"] == "ada@example.com"
    clock.ahead += 30 * DAY
    assert (await team.get("/account/me", login)).status_code == 401


async def test_a_body_that_is_too_large_or_no_json_is_refused_and_the_server_lives_on(team):
    headers = bearer(await team.key())
    bodies = {b" " * (limits.REQUEST_BYTES + 1): 413, b"[" * 100_000: 422, b"\xff": 422, b"[]": 422, b"": 422}
    for content, status in bodies.items():
        assert (await team.http.post("/api/v1/budgets/check", headers=headers, content=content)).status_code == status
    assert (await team.http.get("/health")).json() == {"status": "ok", "service": "solar"}
