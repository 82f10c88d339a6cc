"""These lie beside the service's tests because `doctor` asks the service manager, which must be the stand-in."""

import json

import pytest

from gateway.setup.service.inspection import NATIVE
from tests.support.installation import SOLAR
from tests.support.repositories import write
from tests.support.skills import write_skills

pytestmark = pytest.mark.parametrize("service", [NATIVE], indirect=True)


class Report:
    def __init__(self, solar, *arguments, **options):
        done = solar.cli("--json", "doctor", *arguments, **options)
        self.text = done.stdout
        self.findings = json.loads(done.stdout)["data"]["checks"]
        self.problems = [found["check"] for found in self.findings if found["state"] == "problem"]
        assert done.returncode == bool(self.problems)
        assert all(bool(found["fix"]) is (found["state"] != "ok") for found in self.findings)

    def __getitem__(self, check):
        return "\n".join(
            "{state}: {detail} {fix}".format(**found) for found in self.findings if found["check"] == check
        )


def test_a_new_installation_has_only_warnings_and_its_server_answers(service, solar):
    report = Report(solar, "--mcp")
    assert report.problems == []
    assert "worker install" in report["worker"]
    assert (report["mcp"][:3], report["mcp read"][:3], "offers 3 tools" in report["mcp"]) == ("ok:", "ok:", True)
    assert f"Found no skills for {solar.workspace}. Skills are optional" in report["skills"]
    assert "left of its monthly limit of $100.00. Reaching a limit raises an alert, but stops no" in report["budget"]
    assert [*(solar.home / "runs").iterdir()] == []


@pytest.mark.full
def test_a_hard_limit_is_said_to_stop_work(service, solar):
    solar.data("budget", "set", "20", "--mode=hard_deny")
    assert "has $20.00 left of its monthly limit of $20.00. Work stops at a limit" in Report(solar)["budget"]


@pytest.mark.full
def test_each_skipped_skill_and_broken_registration_is_listed_with_its_reason(service, solar):
    write_skills(skills := solar.workspace / "skills", good="Fine", twice="First", **{"bell\a": "Rings"})
    write_skills(solar.workspace / ".claude/skills", twice="Second")
    write(skills, {"open/SKILL.md": "---\nname: x\n", "vast/SKILL.md": "x" * 2**21, "misnamed/SKILL.md.txt": ""})
    write(solar.workspace, {"core/docs/guide.md": "# A guide"})
    (skills / "latin").mkdir()
    (skills / "latin/SKILL.md").write_bytes("café".encode("latin-1"))
    (skills / "gone").symlink_to("nowhere")
    solar.configure('[skills]\nroots = { team = "/no/such" }\nsemantic = true\nsemantic_model = "/no/model"')
    stale = json.dumps({"mcpServers": {"solar": {"command": "/moved/python"}}})
    write(solar.user_home, {".claude.json": stale, ".codex/config.toml": "", ".cursor/mcp.json": "{,}"})
    write(solar.home, {"secrets/installation.env": "TOKEN=made-up-secret"})
    report = Report(solar)
    assert report.problems == ["secrets", "client claude", "client cursor", "semantic"]
    assert ("chmod 600" in report["secrets"], "made-up-secret" in report.text) == (True, False)
    assert "mcp install --clients codex" in report["client codex"]
    first, *skipped = report["skills"].split("\n")
    assert first.startswith(f"ok: Found 2 skills for {solar.workspace}, and 1 document in its core/docs")
    reasons = {"open": "never ends", "vast": "1 MiB", "misnamed": "Rename", "latin": "UTF-8", "gone": "nowhere"}
    reasons |= {"twice": "same id", "bell": "printable", "no/such": "skills.roots.team"}
    assert len(skipped) == len(reasons)
    assert all(any(f"/{name}" in line and reason in line for line in skipped) for name, reason in reasons.items())
    assert "bell<U+0007>" in solar.cli("doctor").stdout


def test_a_mistake_in_the_settings_or_a_damaged_store_is_named(service, solar):
    solar.configure("[skills]\nexlude = []")
    assert "exlude" in Report(solar)["config"]
    solar.configure("")
    (solar.home / "state.sqlite").write_bytes(b"junk" * 5000)
    report = Report(solar)
    assert (report.problems, "restore" in report["store"]) == (["store"], True)


@pytest.mark.full
def test_an_agent_is_tried_in_the_workers_environment_and_not_this_shells(service, solar):
    tools, runtime = solar.user_home / "opt/tools/bin", solar.user_home / "opt/runtime/bin"
    write(tools, {"claude": "#!/usr/bin/env own-node\n"})
    write(runtime, {"own-node": "#!/bin/sh\necho 1.2.3\n"})
    service.install(service.path_with(tools))
    service.until_ready()
    shell = service.path_with(tools, runtime)
    report = Report(solar, environment=shell)
    assert report.problems == ["claude"]
    assert all(words in report["claude"] for words in ("does not start for the worker", "own-node", "worker install"))
    service.install(shell)
    service.until_ready()
    assert "1.2.3 starts for the worker" in Report(solar)["claude"]


@pytest.mark.full
def test_an_agent_that_needs_what_the_sandbox_hides_is_a_problem_until_that_is_shown(service, solar):
    write(solar.user_home, {"opt/tools/bin/claude": f"#!/bin/sh\ncat {solar.user_home}/data/x", "data/x": "1.2.3"})
    solar.environment |= service.path_with(solar.user_home / "opt/tools/bin")
    assert "providers.claude.sandbox_paths" in Report(solar)["claude"]
    solar.configure('[providers.claude]\nsandbox_paths = ["~/data"]\nenv = { ANTHROPIC_API_KEY = "made-up" }')
    assert Report(solar)["claude"].startswith("ok: 1.2.3 starts for a worker started here, and inside the sandbox")


@pytest.mark.full
def test_the_real_agents_logins_are_found_inside_the_sandbox_and_left_as_they_were(service, solar, model):
    solar.environment["PATH"] = f"{service.manager}:{solar.environment['PATH']}"
    solar.configure("")
    report = Report(solar, environment={"ANTHROPIC_API_KEY": "not passed to a run"})
    for name, advice in (("claude", "claude auth login"), ("codex", "codex login"), ("gemini", "sign in")):
        assert all(words in report[name] for words in ("warning: ", "inside the sandbox", "No login", advice))
    oauth = {"accessToken": "a", "refreshToken": "r", "expiresAt": 4102444800000, "scopes": ["user:inference"]}
    logins = {
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": oauth}),
        ".codex/auth.json": '{"OPENAI_API_KEY": "sk-made-up-000000000000"}',
        ".gemini/.env": "GEMINI_API_KEY=made-up",
    }
    write(solar.user_home, logins)
    report = Report(solar)
    assert [report[name][:3] for name in ("claude", "codex", "gemini")] == ["ok:"] * 3
    assert {name: (solar.user_home / name).read_text() for name in logins} == logins
    assert model.requests() == []


@pytest.mark.parametrize("profile", ["read", "guardrails"])
@pytest.mark.full
def test_a_spend_profile_is_checked_with_the_selected_project(service, solar, profile):
    report = Report(solar, "--mcp", "--profile", profile)
    assert f"tools with --profile {profile}" in report["mcp"]
    assert report["mcp read"].startswith("ok: It answered a trial call to budget_status")
    assert Report(solar, "--mcp", "--profile", profile, "--project=nowhere").problems == ["budget", "mcp read"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "is not a program"),
        (f'echo Welcome; exec {SOLAR} "$@"', "no answer to server/discover"),
        ('echo "sees: $SOME_KEY." >&2', "exited before it answered server/discover. sees: ."),
    ],
    ids=["missing", "noisy", "dead"],
)
@pytest.mark.full
def test_a_server_that_does_not_answer_is_explained(service, solar, script, cause):
    write(solar.root, {"wrapper": f"#!/bin/sh\n{script}\n"} if script else {})
    arguments = ("--mcp", "--executable", solar.root / "wrapper")
    report = Report(solar, *arguments, environment={"SOME_KEY": "made-up"})
    assert report.problems == ["mcp"]
    assert cause in report["mcp"]


def test_every_skill_below_a_category_that_is_still_skipped_is_named(service, solar):
    names = ("web/fine/SKILL.md", "web/lower/skill.md", "a/b/c/d/e/one/SKILL.md", "a/b/c/d/e/two/SKILL.md")
    write(skills := solar.workspace / "skills", dict.fromkeys(names, "# A skill"))
    write(skills, {f"vast/{number}/empty/file": "" for number in range(250)})
    (skills / "web/gone").symlink_to("nowhere")
    checks = json.loads(solar.cli("--json", "doctor").stdout)["data"]["checks"]
    summary, *warnings = (json.dumps(check) for check in checks if check["check"] == "skills")
    expected = {"e/one": "too deep", "e/two": "too deep", "vast": "too many", "gone": "nowhere", "skill.md": "Rename"}
    assert "Found 1 skill for" in summary
    for (path, reason), warning in zip(expected.items(), warnings, strict=True):
        assert (f'{path}"' in warning, reason in warning) == (True, True)
