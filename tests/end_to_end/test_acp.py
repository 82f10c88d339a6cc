"""An ACP agent that Solar does not know: permissions, stopping, continuing, consent and `doctor`, with a stand-in."""

import json
from pathlib import Path

import pytest

from tests.support import acp_agent, agents
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, write

pytestmark = pytest.mark.full

READER = '--access-policy={"mode": "read"}'
API = f"""
api = "anthropic"
api_url = "{agents.URL}"
api_url_env = "MY_URL"
api_key_env = "MY_KEY"
env = {{ MY_KEY = "made-up-key" }}
"""


@pytest.fixture(autouse=True)
def _agent(solar):
    commit(solar.workspace, {"a": ""})
    write(solar.user_home, {"tools/bin/stand-in": Path(acp_agent.__file__).read_text()})


def configure(solar, *arguments, table=API):
    command = json.dumps([str(solar.user_home / "tools/bin/stand-in"), *arguments])
    solar.configure(f"[providers.mine]\nacp = {command}\n{table}")


def prompt(*steps):
    return "".join(f"$ {step}\n" for step in steps)


def run(solar, steps, *options):
    return solar.data("run", prompt(*steps), "--provider=mine", *options)["result"]


@pytest.mark.parametrize(
    ("option", "allowed"),
    [(READER, ["read a"]), ("--worktree", ["read a", "read ../../b", "edit a", "execute"])],
    ids=["reader", "writer"],
)
def test_every_request_is_answered_by_what_the_task_declared(solar, option, allowed):
    configure(solar)
    asked = ["read a", "read ../../b", "edit a", "execute", "fetch"]
    unoffered = ["call fs/read_text_file", "call terminal/create", "call unheard/of"]
    result = run(solar, [*(f"ask {each}" for each in asked), *unoffered], option)
    answers = ["allow_once" if each in allowed else "reject_once" for each in asked]
    assert result["text"].split() == [*answers, *["nothing"] * 3], result
    assert len(result["denied_tool_calls"]) == answers.count("reject_once")


def test_a_cancelled_agent_is_told_so_in_the_protocol(solar):
    configure(solar)
    solar.worker()
    client = solar.mcp()
    task = client.authorized(prompt("hang"), provider="mine", worktree=True)
    eventually(lambda: "> other waiting" in solar.cli("task", "logs", task["task_id"]).stdout)
    solar.data("task", "cancel", task["task_id"])
    assert client.wait(task)["status"] == "cancelled"
    assert "Heard session/cancel" in client.view(task, "log")["text"]


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("stay", None, "stopping"),
        ("stop max_tokens", "provider_failed", "max_tokens"),
        ("echo zzbroken >&2; kill -9 $PPID", "exit_status", "zzbroken"),
    ],
)
def test_however_the_agent_ends_the_run_ends_and_says_how(solar, step, code, words):
    configure(solar)
    result = run(solar, [step], READER)
    assert (result["error_code"], words in (result["error"] or result["text"])) == (code, True), result


@pytest.mark.parametrize(("arguments", "answer"), [([], "1\n"), (["--forgetful"], "first\n0\n")])
def test_under_trust_a_reply_goes_on_with_the_session_or_else_is_given_the_whole_task(solar, arguments, answer):
    configure(solar, *arguments)
    assert solar.at_terminal("trust", answer="y")[0] == 0
    solar.worker()
    task_id = solar.data("do", prompt("touch b; echo first"), "--provider=mine", "--wait")["task_id"]
    assert solar.data("task", "reply", task_id, prompt("history"), "--wait")["result"]["text"] == answer


def test_trust_does_not_cover_an_agent_that_cannot_be_sealed(solar):
    configure(solar, table="")
    assert solar.at_terminal("trust", answer="y")[0] == 0
    task = solar.data("do", "Go", "--provider=mine")
    assert (task["awaiting_approval"], "It is not sealed" in task["risk_reason"]) == (True, True)


def test_consent_does_not_carry_over_to_another_program_under_the_same_name(solar):
    configure(solar)
    client = solar.mcp()
    task = client.authorized(prompt("echo ran"), provider="mine", worktree=True)
    configure(solar, "--other")
    solar.worker()
    eventually(lambda: client.view(task, "status")["awaiting_approval"])
    client.ok("task.authorize_run", ref(client.view(task, "status")))
    assert ["stand-in --other" in form["message"] for form in client.forms] == [False, True]
    assert client.wait(task)["result"]["text"] == "ran\n"


def test_a_run_whose_agent_has_left_the_settings_fails_with_that_cause(solar):
    configure(solar)
    client = solar.mcp()
    task = client.authorized(prompt("echo ran"), provider="mine", worktree=True)
    solar.configure("")
    solar.worker()
    eventually(lambda: client.view(task, "status")["awaiting_approval"])
    client.ok("task.authorize_run", ref(client.view(task, "status")))
    result = client.wait(task)["result"]
    assert (result["error_code"], "no longer has providers.mine" in result["error"]) == ("provider_unavailable", True)


def test_in_the_users_own_home_it_is_metered_too_and_stopped_if_it_goes_around_the_proxy(solar, model):
    configure(solar)
    model.script({"text": "answered"})
    result = run(solar, ["model", "model", "echo $MY_KEY"])
    assert result["text"].startswith("200\n200\nsolar-placeholder")
    assert result["cost_usd"] == pytest.approx(2 * agents.CALL_USD["claude"])
    assert run(solar, ["hang"])["error_code"] == "provider_settings_invalid"


def test_doctor_greets_each_agent_and_names_what_is_wrong(solar):
    others = '[providers.mute]\nacp = ["/bin/sh", "-c", "echo zzusage >&2"]\n[providers.gone]\nacp = ["gone"]\n'
    configure(solar, table=API + others)
    report = " ".join(solar.cli("doctor").stdout.split())
    assert "stand-in 1.0 starts for a worker started here, and inside the sandbox, with a login" in report
    assert "It did not answer in the Agent Client Protocol. zzusage" in report
    assert "set providers.gone.acp in config.toml" in report
