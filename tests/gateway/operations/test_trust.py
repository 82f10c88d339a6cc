"""What trust in a repository covers, and what still asks."""

import shutil

import pytest
from msgspec.structs import replace

from shared.installation.config import Config
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit, write

pytestmark = pytest.mark.anyio

WORKTREE = {"provider": "claude", "worktree": True, "queue": True}


@pytest.fixture
async def project(gateway):
    commit(gateway.workspace, {".gitignore": ".env*\n", ".worktreeinclude": ".env*\n", ".env": "A=1", "src/a": ""})
    await gateway.ok("workspace.trust", {"hosts": ["*.example.com", "localhost:5432"]}, show_form=say_yes)
    return gateway.workspace


async def asks(gateway, **fields):
    return (await gateway.create(**WORKTREE | fields))["awaiting_approval"]


async def test_a_trusted_task_is_claimed_with_no_consent_and_held_to_the_unattended_cap(gateway, project):
    task = await gateway.create(
        **WORKTREE, hosts=["a.example.com", "localhost:5432"], setup="make", folder=f"{project}/src"
    )
    assert (task["awaiting_approval"], task["risk"], "you trust" in task["risk_reason"]) == (False, "high", True)
    assert len(await gateway.claim()) == 1
    assert (await gateway.ok("budget_status"))["held_usd"] == 5
    assert not await asks(gateway, continues_task_id=task["task_id"])


@pytest.mark.parametrize(
    "fields",
    [
        {"provider": "shell"},
        {"provider": "agent"},
        {"worktree": False},
        {"hosts": ["example.org"]},
        {"hosts": ["localhost:22"]},
        {"hosts": ["*"]},
        {"web_search": True},
        {"budget_usd": 5.01},
        {"worktree": False, "ask": {}, "hosts": ["a.example.com"]},
    ],
    ids=str,
)
async def test_whatever_the_form_did_not_show_still_asks(gateway, project, fields):
    assert await asks(gateway, **fields)


@pytest.mark.parametrize("worktree", [True, False])
async def test_write_scopes_still_ask(gateway, project, worktree):
    assert await asks(gateway, worktree=worktree, access_policy={"mode": "write", "scopes": [f"{project}/src"]})


@pytest.mark.parametrize("files", [{".solar.toml": 'hosts = ["example.org"]'}, {".env.production": "A=2"}])
async def test_what_the_repository_asks_for_later_still_asks(gateway, project, files):
    write(project, files)
    assert await asks(gateway)


async def test_another_repository_inside_it_at_its_path_or_asking_for_it_is_not_trusted(gateway, stranger, project):
    commit(stranger.workspace)
    assert await asks(stranger, folder=str(project))
    (project / "nested").mkdir()
    commit(project / "nested")
    assert await asks(gateway, folder=f"{project}/nested")
    shutil.rmtree(project / "nested")
    shutil.rmtree(project / ".git")
    commit(project)
    assert await asks(gateway)


@pytest.mark.parametrize("change", [{"sandbox_problem": "None."}, {"unsealed": {"claude": "Its login."}}])
async def test_a_claim_that_cannot_seal_it_asks(gateway, project, change):
    task = await gateway.create(**WORKTREE)
    gateway.site = replace(gateway.site, machine=replace(gateway.site.machine, **change))
    assert (await gateway.claim(), (await gateway.view(task))["awaiting_approval"]) == ([], True)


async def test_past_the_daily_allowance_it_waits(gateway, project):
    gateway.site = replace(gateway.site, config=Config(unattended_daily_usd=0))
    await gateway.create(**WORKTREE)
    assert await gateway.claim() == []


async def test_trust_frees_the_tasks_that_wait_and_revoking_it_makes_them_wait_again(gateway, operator):
    commit(gateway.workspace)
    task = await gateway.create(**WORKTREE, hosts=["pypi.org"])
    forms = []

    async def read_and_decline(form):
        forms.append(form.content)
        return False

    await gateway.refusal("task.authorize_run", ref(task), show_form=read_and_decline)
    for line in (
        "After `solar trust --hosts pypi.org`",
        "\nHosts: pypi.org\n",
        "It holds: no API key or refresh token",
    ):
        assert line in forms[0]
    trusted = await gateway.ok("workspace.trust", {"hosts": ["pypi.org"]}, show_form=say_yes)
    assert not (await gateway.view(task))["awaiting_approval"]
    await operator.ok("approval.revoke", {"id": trusted["id"][:8]})
    assert ((await gateway.view(task))["awaiting_approval"], await gateway.claim()) == (True, [])


async def test_a_yes_does_not_cover_what_the_repository_added_while_the_form_was_open(gateway):
    commit(gateway.workspace)

    async def add_a_host_and_agree(form):
        write(gateway.workspace, {".solar.toml": 'hosts = ["example.org"]'})
        return True

    assert await gateway.refusal("workspace.trust", show_form=add_a_host_and_agree) == "approval_scope_mismatch"
    assert await asks(gateway)
    assert (await gateway.ok("workspace.trust", show_form=say_yes))["hosts"] == ["example.org"]


async def test_trust_is_refused_without_a_person_a_repository_or_a_seal(gateway):
    assert await gateway.refusal("workspace.trust", show_form=say_yes) == "no_repository"
    commit(gateway.workspace)
    assert await gateway.refusal("workspace.trust") == "approval_required"
    assert await gateway.refusal("workspace.trust", {"hosts": ["*"]}, show_form=say_yes) == "invalid_arguments"
