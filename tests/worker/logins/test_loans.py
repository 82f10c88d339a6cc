import json
import os
from contextlib import ExitStack

import pytest

from tests.support.repositories import write
from worker.base.scratch import Scratch
from worker.logins.loans import Loan, UsersCli
from worker.logins.logins import keychain_service_for
from worker.providers import PROVIDERS
from worker.providers.access import claude, codex

pytestmark = pytest.mark.anyio


def login(token, **more):
    return json.dumps({"claudeAiOauth": {"accessToken": token, "refreshToken": "zzrefresh", **more}})


@pytest.fixture
def lend(tmp_path):
    scratch = Scratch(tmp_path / "run")
    scratch.make()
    variables = {"CLAUDE_CONFIG_DIR": str(tmp_path / "user"), "PATH": os.defpath}
    with ExitStack() as stack:
        yield lambda script="": Loan(
            claude.LOGIN, UsersCli(["/bin/sh", "-c", script], variables, tmp_path / "lock"), scratch, stack, str
        )


async def test_a_token_that_the_users_own_cli_has_refreshed_is_lent_and_nothing_goes_back(tmp_path, lend):
    lent = tmp_path / "run/home/.claude/.credentials.json"
    write(tmp_path, {"user/.credentials.json": login("first")})
    loan = lend()
    await loan.renew()
    assert (loan.accepts("first"), loan.accepts("second"), "zzrefresh" in lent.read_text()) == (True, False, False)
    lent.write_text(login("planted"))
    write(tmp_path, {"user/.credentials.json": login("second")})
    await loan.renew()
    assert [loan.accepts(token) for token in ("first", "second", "planted")] == [True, True, False]
    assert ("second" in lent.read_text(), (tmp_path / "user/.credentials.json").read_text()) == (True, login("second"))


async def test_a_link_that_the_run_has_planted_is_not_written_through(tmp_path, lend):
    write(tmp_path, {"user/.credentials.json": login("first"), "precious/file": "kept"})
    loan = lend()
    (tmp_path / "run/home/.claude/.credentials.json").symlink_to(tmp_path / "precious/file")
    await loan.renew()
    assert (tmp_path / "precious/file").read_text() == "kept"


async def test_the_cli_refreshes_in_an_empty_folder(tmp_path, lend):
    write(tmp_path, {"user/.credentials.json": login("old", expiresAt=1), "user/new": login("new")})
    loan = lend('[ -z "$(ls -A)" ] && mv "$CLAUDE_CONFIG_DIR/new" "$CLAUDE_CONFIG_DIR/.credentials.json"')
    await loan.renew()
    assert (loan.accepts("new"), loan.accepts("old"), loan.has_expired) == (True, False, False)


@pytest.mark.parametrize("name", [name for name, provider in PROVIDERS.items() if provider.login])
def test_no_provider_lends_a_refresh_token(name):
    tokens = {"refresh_token": "zzrefresh", "refreshToken": "zzrefresh"}
    assert "zzrefresh" not in str(PROVIDERS[name].login.lendable(tokens | {"tokens": tokens, "claudeAiOauth": tokens}))


def test_a_moved_folder_has_a_keychain_item_of_its_own():
    assert keychain_service_for("Claude Code-credentials", "abc") == "Claude Code-credentials-ba7816bf"


def test_the_token_in_claudes_settings_is_not_sent_to_another_endpoint(tmp_path):
    env = {"ANTHROPIC_BASE_URL": "https://company.invalid", "ANTHROPIC_AUTH_TOKEN": "companys", "NODE_OPTIONS": "-r x"}
    write(tmp_path, {"settings.json": json.dumps({"env": env})})
    variables = {"CLAUDE_CONFIG_DIR": str(tmp_path)}
    access = claude.find(variables)
    assert (access.endpoint.url, access.key.value, "NODE_OPTIONS" in access.variables) == (
        env["ANTHROPIC_BASE_URL"],
        "companys",
        False,
    )
    assert claude.find(variables | {"ANTHROPIC_BASE_URL": "https://other.invalid"}).key is None


def test_a_key_among_the_owners_arguments_to_codex_stays_outside(tmp_path):
    provider = 'model_providers.mine={base_url="https://a.invalid/v1", experimental_bearer_token="zzkey"}'
    arguments = ("-c", "model_provider=mine", f"--config={provider}", "-cmodel_verbosity=low", "--search")
    assert codex.find({"CODEX_HOME": str(tmp_path)}, arguments).key.value == "zzkey"
    assert codex.without_endpoint(arguments) == ["-cmodel_verbosity=low", "--search"]
