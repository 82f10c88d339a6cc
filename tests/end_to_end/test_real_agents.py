import json

import psutil
import pytest

from tests.support import agents
from tests.support.installation import SOLAR, eventually, is_alive
from tests.support.raw_client import ref

pytestmark = pytest.mark.full

CREATE = {
    "operation": "task.create",
    "arguments": {"title": "From a model", "instructions": "true", "provider": "shell"},
}
each_agent = pytest.mark.parametrize("provider", ["claude", "codex"])


def assert_the_model_got_the_envelope(solar, model, done):
    assert done.returncode == 0, done.stderr
    (task,) = solar.data("task", "list")["tasks"]
    assert (task["title"], task["workspace"]) == ("From a model", str(solar.workspace))
    last_request = json.dumps(model.requests()[-1])
    assert "solar.task.create.v1" in last_request
    assert task["task_id"] in last_request


def test_claude_code_calls_solar_execute(solar, model):
    model.script({"tool": "mcp__solar__solar_execute", "arguments": CREATE}, {"text": "done"})
    servers = json.dumps({"mcpServers": {"solar": {"command": SOLAR, "args": ["mcp"]}}})
    arguments = ("-p", f"--mcp-config={servers}", "--allowedTools=mcp__solar")
    done = solar.cli(*arguments, program="claude", input=b"go", environment=agents.CLAUDE_ENVIRONMENT)
    assert_the_model_got_the_envelope(solar, model, done)


def test_codex_calls_solar_execute(solar, model):
    model.script({"code": f"text(await tools.mcp__solar__solar_execute({json.dumps(CREATE)}))"}, {"text": "done"})
    server = (
        f'mcp_servers.solar={{command="{SOLAR}",args=["mcp"],env={{SOLAR_HOME="{solar.home}"}},'
        'required=true,default_tools_approval_mode="approve"}'
    )
    arguments = ("exec", "--skip-git-repo-check", *agents.CODEX_ARGUMENTS, "-c", server, "-")
    done = solar.cli(*arguments, program="codex", input=b"go", environment=agents.CODEX_ENVIRONMENT)
    assert_the_model_got_the_envelope(solar, model, done)


@each_agent
def test_an_agent_completes_a_task_whose_answer_the_wait_returns(solar, model, provider):
    model.script(agents.shell_step(provider, "echo made > by-agent"), {"text": "The answer is 42."})
    solar.worker()
    client = solar.mcp()
    task = client.authorized(
        "/context is how this prompt starts", provider=provider, title="zztitle", effect="zzeffect"
    )
    result = client.wait(task)["result"]
    assert (result["outcome"], result["text"]) == ("completed", "The answer is 42."), result
    assert (solar.workspace / "by-agent").read_text() == "made\n"
    assert [word in model.heard() for word in ("how this prompt starts", "zzeffect", "zztitle")] == [True, True, False]
    (usage,) = result["usage"]
    assert (usage["input_tokens"], usage["cache_read_tokens"], usage["output_tokens"]) == (2000, 400, 100)
    assert (result["cost_usd"] is not None) is (provider == "claude")
    assert client.view(task)["checkpoint"]["conversation_id"]
    assert "by-agent" in client.view(task, "log")["text"]


@each_agent
def test_solar_run_prints_only_an_agents_answer_on_standard_output(solar, model, provider):
    model.script(agents.shell_step(provider, "echo step"), {"text": "Only this."})
    done = solar.cli(
        "run", "anything", f"--provider={provider}", "--model=gpt-6.3-astra" if provider == "codex" else "--model=haiku"
    )
    assert (done.returncode, done.stdout, "echo step" in done.stderr) == (0, "Only this.\n", True)


@each_agent
def test_a_refusal_by_the_models_api_fails_the_task_with_its_reason(solar, model, provider):
    model.script({"status": 400, "error": {"type": "invalid_request_error", "message": "zzreason"}})
    result = json.loads(solar.cli("--json", "run", "anything", f"--provider={provider}").stdout)["data"]["result"]
    assert (result["outcome"], result["text"], "zzreason" in result["error"]) == ("failed", "", True)


@each_agent
def test_cancelling_an_agent_ends_its_commands_and_its_prompt_is_in_no_command_line(solar, model, provider):
    model.script(agents.shell_step(provider, "touch started; sleep 200"), {"text": "never", "seconds": 200})
    worker = psutil.Process(solar.worker().pid)
    client = solar.mcp()
    task = client.authorized("zzprompt", provider=provider)
    eventually((solar.workspace / "started").exists)
    tree = worker.children(recursive=True)
    assert "zzprompt" not in str([process.as_dict(["cmdline"]) for process in tree if process.is_running()])
    client.ok("task.cancel", ref(client.view(task)))
    assert client.wait(task)["status"] == "cancelled"
    assert not any(is_alive(process.pid) for process in tree)
