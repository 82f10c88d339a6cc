import json
import time
from contextlib import AsyncExitStack

import anyio
import pytest

from tests.support.repositories import write
from worker.base.scratch import Scratch
from worker.logins.credential_stores import KeychainItem
from worker.logins.loans import Loan
from worker.providers.claude import Claude

pytestmark = pytest.mark.anyio

FILE = ".claude/.credentials.json"


def login(number, seconds_left=3600):
    expiry = int(time.time() + seconds_left) // 60 * 60_000
    return {"claudeAiOauth": {"accessToken": f"a{number}", "refreshToken": f"r{number}", "expiresAt": expiry}}


def put(home, document):
    write(home, {FILE: json.dumps(document)})


def tokens(home):
    found = json.loads((home / FILE).read_text())["claudeAiOauth"]
    return found["accessToken"], found["refreshToken"]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put(tmp_path, login(1))
    return tmp_path


async def borrow(user, name, stack):
    (scratch := Scratch(user / name)).make()
    loan = await Loan.open(Claude.login, {"CLAUDE_CONFIG_DIR": str(user / ".claude")}, scratch, user / "lock", stack)
    return loan, scratch.home


async def test_only_one_run_can_redeem_the_refresh_token_and_the_others_get_what_it_refreshed(user):
    put(user, login(1, seconds_left=-10))
    async with AsyncExitStack() as others:
        async with AsyncExitStack() as keepers:
            keeper, keepers_home = await borrow(user, "first", keepers)
            other, others_home = await borrow(user, "second", others)
            await keeper.wait_until_usable()
            with anyio.move_on_after(0.3) as held_back:
                await other.wait_until_usable()
            assert (held_back.cancelled_caught, tokens(others_home)) == (True, ("a1", ""))
            put(keepers_home, login(2))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(keeper.keep_in_sync)
                await other.wait_until_usable()
                tasks.cancel_scope.cancel()
            assert (tokens(user), tokens(others_home)) == (("a2", "r2"), ("a2", ""))
        await other.wait_until_usable()
        assert tokens(others_home) == ("a2", "r2")
    assert (user / FILE).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("left_behind", ["{}", '{"claudeAiOauth": {"refreshToken": ""}}', '{"claudeAi', None])
async def test_a_copy_that_was_emptied_or_broken_never_logs_the_user_out(user, left_behind):
    async with AsyncExitStack() as stack:
        loan, home = await borrow(user, "run", stack)
        await loan.wait_until_usable()
        (home / FILE).unlink()
        write(home, {FILE: left_behind} if left_behind else {})
    assert tokens(user) == ("a1", "r1")


async def test_a_login_that_the_user_made_meanwhile_is_kept(user):
    async with AsyncExitStack() as stack:
        loan, home = await borrow(user, "run", stack)
        await loan.wait_until_usable()
        put(home, login(2))
        put(user, login(3))
    assert tokens(user) == ("a3", "r3")


async def test_links_that_a_run_plants_are_not_followed(user):
    put(user / "victim", login(9))
    async with AsyncExitStack() as stack:
        loan, home = await borrow(user, "run", stack)
        await loan.wait_until_usable()
        (home / ".claude").rename(home / "moved")
        (home / ".claude").symlink_to(user / "victim" / ".claude")
        put(user, login(2))
        await loan.wait_until_usable()
    assert (tokens(user), tokens(user / "victim")) == (("a2", "r2"), ("a9", "r9"))


async def test_what_was_refreshed_just_before_a_crash_is_taken_back(user):
    async with AsyncExitStack() as stack:
        loan, home = await borrow(user, "run", stack)
        await loan.wait_until_usable()
    put(home, login(2))
    async with AsyncExitStack() as recovery:
        await borrow(user, "run", recovery)
    assert tokens(user) == ("a2", "r2")


def test_the_keychain_is_written_without_the_secret_in_a_command_line(tmp_path, monkeypatch):
    write(tmp_path, {"security": f'#!/bin/sh\necho "$@" > {tmp_path}/argv; cat > {tmp_path}/stdin; echo stored'})
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    vault = KeychainItem("Claude Code-credentials")
    assert vault.read() == b"stored"
    vault.write(b"new")
    assert (tmp_path / "argv").read_text() == "-i\n"
    assert (tmp_path / "stdin").read_text().endswith("-s 'Claude Code-credentials' -X 6e6577\n")
