import json

import pytest

from gateway.setup.service.inspection import NATIVE
from tests.support import agents
from tests.support.confined import without_overlays
from tests.support.repositories import write
from tests.support.skills import write_skills

pytestmark = pytest.mark.parametrize("service", [NATIVE], indirect=True)

SEARCH = {"scope": "capabilities", "query": "rotate logs"}
# Each CLI's headless command line, with leave to use the tool, and the step in which its model does.
SESSIONS = {
    "claude": (
        ["--print", "--allowedTools=mcp__solar__solar_search"],
        {"tool": "mcp__solar__solar_search", "arguments": SEARCH},
    ),
    "codex": (
        ["exec", "--skip-git-repo-check", *agents.CODEX_ARGUMENTS, "-"],
        {"code": f"text(await tools.mcp__solar__solar_search({json.dumps(SEARCH)}))"},
    ),
    "gemini": (
        ["--skip-trust", "--model=flash", "--allowed-mcp-server-names=solar"],
        {"tool": "mcp_solar_solar_search", "arguments": SEARCH},
    ),
}


def test_setup_does_the_lot_once_and_keeps_a_pinned_workspace(service, solar):
    write(solar.user_home, {".codex/config.toml": ""})
    (service.manager / "linger").touch()
    dry = solar.cli("setup", "--dry-run").stdout
    assert ("codex: Would add" in dry, "Would start" in dry, solar.home.exists()) == (True, True, False)
    first = solar.data("setup", "--workspace", ".")
    assert [(change["client"], change["action"]) for change in first["clients"]] == [("codex", "added")]
    states = {found["check"]: found["state"] for found in first["doctor"]["checks"]}
    assert [states[check] for check in ("worker", "client codex", "mcp read")] == ["ok"] * 3
    again = solar.data("setup")
    assert (again["clients"][0]["action"], again["service"]["steps"]) == ("unchanged", [])
    assert again["service"]["status"]["pid"] == first["service"]["status"]["pid"]


@pytest.mark.full
def test_setup_goes_on_past_a_missing_service_manager_and_a_broken_client(service, solar):
    (service.manager / "no-session").touch()
    write(solar.user_home, {".codex/config.toml": "", ".claude.json": "{,}"})
    done = solar.cli("setup")
    assert done.returncode == 1
    assert all(words in done.stdout for words in ("left untouched", "codex: Added", "worker run", "mcp read"))
    write(solar.user_home, {".claude.json": "{}"})
    assert solar.cli("setup").returncode == 0


@pytest.mark.full
@pytest.mark.timeout(300)
def test_after_setup_each_real_agent_searches_skills_and_after_uninstall_its_settings_are_as_they_were(
    service, solar, model
):
    solar.environment["PATH"] = f"{service.manager}:{solar.environment['PATH']}"
    write_skills(solar.workspace / "skills", tidy="Rotate logs by moonlight")
    codex = '# Mine\nmodel_reasoning_effort = "low"  # quick\n'
    gemini = "// Mine\n" + (solar.user_home / ".gemini/settings.json").read_text()
    write(solar.user_home, {".codex/config.toml": codex, ".gemini/settings.json": gemini})
    report = solar.data("setup")["doctor"]
    assert report["status"] == "ok"
    rehearsed = [(found["check"], found["state"]) for found in report["checks"][-4:]]
    assert rehearsed == [(f"rehearsal {name}".strip(), "ok") for name in ("", *SESSIONS)]

    keys = agents.CLAUDE_ENVIRONMENT | agents.CODEX_ENVIRONMENT | agents.GEMINI_ENVIRONMENT
    del solar.environment["SOLAR_HOME"]
    for name, (arguments, step) in SESSIONS.items():
        # Codex gives a server about a second, which a busy machine exceeds, and then adds its tools to a later turn.
        first = [{"code": "text('Thinking.')", "seconds": 5}] if name == "codex" else []
        model.script(*first, step, {"text": "Done."})
        done = solar.cli(*arguments, program=name, input=b"Look for a skill.", environment=keys)
        assert done.returncode == 0, done
        assert "by moonlight" in json.dumps(model.requests()[-1]["body"]), done
    assert solar.sql("SELECT COUNT(*) FROM audit WHERE operation = 'capability.search' AND outcome = 'ok'") == [(3,)]

    claude = json.loads((solar.user_home / ".claude.json").read_text())
    assert solar.cli("mcp", "uninstall", environment={"SOLAR_HOME": str(solar.home)}).returncode == 0
    del claude["mcpServers"]
    assert json.loads((solar.user_home / ".claude.json").read_text()) == claude
    assert (solar.user_home / ".codex/config.toml").read_text() == codex
    assert (solar.user_home / ".gemini/settings.json").read_text() == gemini


@pytest.mark.full
def test_setup_succeeds_without_overlays_or_a_login_and_fails_for_an_agent_that_cannot_work(service, solar, model):
    solar.environment["PATH"] = f"{service.manager}:{solar.environment['PATH']}"
    without_overlays(solar)
    agents.keep_only(solar, "claude")
    solar.configure("")
    checks = solar.data("setup")["doctor"]["checks"]
    failed = [(found["step"], found["state"]) for found in checks if found["step"]]
    assert failed == [("overlays", "warning"), ("login", "warning")]
    solar.configure('[providers.claude]\nargs = ["--no-such-option"]')
    done = solar.cli("setup")
    assert (done.returncode, "The step `start` failed" in done.stdout) == (1, True)
