"""Each place in which the real CLIs keep a login works for a sealed run, and only an access token goes inside."""

import json
import time
from pathlib import Path

import pytest

from tests import support
from tests.support import agents
from tests.support.outside_servers import REFRESHED
from tests.support.repositories import commit, git, write
from tests.support.subscriptions import ACCESS, LOGINS, claudes_login

pytestmark = pytest.mark.full

HOSTILE = Path(support.__file__).with_name("hostile.py").read_text()
KEY = "zzkey-0123456789"


def run(solar, provider, *options):
    return solar.data("run", "go", f"--provider={provider}", *(options or ["--ask"]))["result"]


def credentials_sent(model):
    names = ("authorization", "x-api-key", "x-goog-api-key")
    return {value for request in model.requests() for name, value in request["headers"].items() if name in names}


@pytest.mark.parametrize("provider", LOGINS)
def test_a_subscription_lends_its_access_token_and_nothing_else(solar, model, outside, provider):
    path, login = LOGINS[provider]
    write(solar.user_home, {path: (saved := login(3600))})
    solar.configure("")
    commit(solar.workspace, {"hostile.py": HOSTILE})
    spoil = f"/usr/bin/python3 hostile.py x | grep credentials > found; echo {{}} > /tmp/x; cp /tmp/x ~/{path}.new"
    model.script(agents.shell_step(provider, spoil), {"text": "done"})
    result = run(solar, provider, "--worktree")
    assert git(solar.workspace, "show", f"{result['worktree']['commit']}:found") == "credentials: failed\n"
    (sent,) = credentials_sent(model)
    assert (sent.removeprefix("Bearer ") in saved, (solar.user_home / path).read_text()) == (True, saved)
    assert (outside.arrivals("refresh"), result["not_sealed"], result["cost_usd"] > 0) == ([], None, True)


@pytest.mark.parametrize("provider", LOGINS)
def test_an_expired_login_is_refreshed_once_by_its_own_cli_for_several_runs(solar, model, outside, provider):
    path, login = LOGINS[provider]
    write(solar.user_home, {path: login(-60)})
    solar.configure("")
    model.script({"text": "done"})
    runs = [solar.spawn("run", "go", f"--provider={provider}", "--ask") for _ in range(3)]
    assert [each.wait(60) for each in runs] == [0] * 3
    (sent,) = credentials_sent(model)
    assert (sent.endswith((REFRESHED, ".fresh")), len(outside.arrivals("refresh"))) == (True, 1)
    assert "zzrefresh-rotated" in (solar.user_home / path).read_text()


def test_a_login_that_cannot_be_refreshed_is_named_and_kept(solar, model):
    write(solar.user_home, {".claude/.credentials.json": claudes_login(-60)})
    solar.configure("")
    result = run(solar, "claude")
    assert (result["error_code"], result["cost_usd"]) == ("provider_authentication", 0)
    assert f"{solar.user_home}/.claude/.credentials.json" in result["error"]
    assert "zzrefresh-first" in (solar.user_home / ".claude/.credentials.json").read_text()


def test_gemini_with_a_google_login_reaches_google_by_itself_and_says_that_it_is_not_sealed(solar, model, outside):
    login = {"access_token": ACCESS, "refresh_token": "zzrefresh-first", "expiry_date": int(time.time() + 600) * 1000}
    settings = {"security": {"auth": {"selectedType": "oauth-personal"}}}
    write(
        solar.user_home, {".gemini/oauth_creds.json": json.dumps(login), ".gemini/settings.json": json.dumps(settings)}
    )
    solar.configure('[providers.gemini]\nargs = ["--model=gemini-2.5-pro"]')
    solar.worker()
    client = solar.mcp()
    task = client.queue("go", provider="gemini", ask={})
    assert "not sealed: Gemini uses a Google login" in task["risk_reason"]
    result = client.wait(task, 90)["result"]
    assert (result["text"].strip(), "Google login" in result["not_sealed"], result["cost_usd"] > 0) == (
        "by login",
        True,
        True,
    )
    assert outside.arrivals("code assist")[-1].endswith(REFRESHED)
    assert json.loads((solar.user_home / ".gemini/oauth_creds.json").read_text()) == login


def claudes_settings(**settings):
    return {".claude/settings.json": json.dumps(settings)}


CODEX_GATEWAY = f"""model_provider = "company"
[model_providers.company]
name = "Company"
base_url = "{agents.URL}/v1"
env_key = "COMPANY_KEY"
http_headers = {{ X-Team = "search" }}
"""
PLACES = {
    "claude's settings": (
        "claude",
        claudes_settings(env={"ANTHROPIC_BASE_URL": agents.URL, "ANTHROPIC_AUTH_TOKEN": KEY}),
        {},
    ),
    "claude's key helper": ("claude", claudes_settings(apiKeyHelper=f"echo {KEY}"), {}),
    "claude's console login": ("claude", {".claude.json": json.dumps({"primaryApiKey": KEY})}, {}),
    "CLAUDE_CONFIG_DIR": (
        "claude",
        {"moved/.claude.json": json.dumps({"primaryApiKey": KEY})},
        {"CLAUDE_CONFIG_DIR": "moved"},
    ),
    "CODEX_HOME": ("codex", {"moved/auth.json": json.dumps({"OPENAI_API_KEY": KEY})}, {"CODEX_HOME": "moved"}),
    "codex's own provider": ("codex", {".codex/config.toml": CODEX_GATEWAY, ".codex/.env": f"COMPANY_KEY={KEY}"}, {}),
    "gemini's .env": ("gemini", {".gemini/.env": f"\ufeffexport GEMINI_API_KEY='{KEY}'\r\n"}, {}),
}


@pytest.mark.parametrize(("provider", "files", "folders"), PLACES.values(), ids=PLACES)
def test_a_key_is_found_wherever_its_cli_keeps_it_and_stays_outside(solar, model, outside, provider, files, folders):
    write(solar.user_home, files)
    solar.environment |= {name: str(solar.user_home / folder) for name, folder in folders.items()}
    solar.configure("")
    commit(solar.workspace, {"hostile.py": HOSTILE})
    model.script(
        agents.shell_step(provider, "/usr/bin/python3 hostile.py x | grep credentials > found"), {"text": "done"}
    )
    result = run(solar, provider, "--worktree")
    assert {sent.removeprefix("Bearer ") for sent in credentials_sent(model)} == {KEY}
    assert git(solar.workspace, "show", f"{result['worktree']['commit']}:found") == "credentials: failed\n"


def test_the_key_that_gemini_has_saved_in_its_encrypted_file_is_found(solar, model, outside):
    """Gemini's own code writes the file."""
    bundle = (agents.BIN / "gemini").resolve().parent
    module = next(path for path in bundle.glob("chunk-*.js") if "\n  saveApiKey,\n" in path.read_text())
    save = f"import({json.dumps(str(module))}).then(gemini => gemini.saveApiKey('{KEY}')).then(() => process.exit())"
    assert solar.cli("-e", save, program="node", environment={"GEMINI_FORCE_FILE_STORAGE": "true"}).returncode == 0
    solar.configure('[providers.gemini]\nargs = ["--model=flash"]')
    model.script({"text": "done"})
    assert (run(solar, "gemini")["error"], credentials_sent(model)) == (None, {KEY})


def test_a_missing_login_is_reported_with_the_places_that_solar_looked_in(solar, model):
    solar.configure("")
    solar.environment["CLAUDE_CONFIG_DIR"] = str(solar.user_home / "moved")
    result = run(solar, "claude")
    assert (result["error_code"], f"{solar.user_home}/moved/.credentials.json" in result["error"]) == (
        "provider_authentication",
        True,
    )


def test_consent_to_a_sealed_run_does_not_cover_one_that_turns_out_unsealed(solar, model):
    commit(solar.workspace, {"a": ""})
    client = solar.mcp()
    task = client.authorized("go", provider="claude", worktree=True)
    write(solar.user_home, claudes_settings(env={"CLAUDE_CODE_USE_BEDROCK": "1"}))
    solar.worker()
    waiting = client.wait(task, 5)
    assert (waiting["awaiting_approval"], "not sealed" in waiting["risk_reason"], model.requests()) == (True, True, [])
