"""The real agent CLIs, in a network namespace whose only neighbour is a scripted model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import model_server
from tests.support.repositories import write
from worker.doctor import model_events

BIN = Path(__file__).parents[1] / "agents" / "node_modules" / ".bin"
URL = f"http://127.0.0.1:{model_server.PORT}"
# One scripted call to each CLI's default model: 1,000 fresh, 200 cached and 50 output tokens, by the million.
CALL_USD = {
    "claude": (1000 * 4 + 200 * 0.2 + 50 * 20) / 1e6,
    "codex": (1000 * 8 + 200 * 0.4 + 50 * 40) / 1e6,
    "gemini": (1000 * 1.5 + 200 * 0.15 + 50 * 7.5) / 1e6,
}

CLAUDE_ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "sk-ant-made-up",
    "ANTHROPIC_BASE_URL": URL,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
GEMINI_ENVIRONMENT = {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": URL}
CODEX_ENVIRONMENT = {"MOCK_KEY": "made-up"}
CODEX_ARGUMENTS = [
    *("-c", "model_provider=mock"),
    *("-c", f'model_providers.mock={{name="mock",base_url="{URL}/v1",env_key="MOCK_KEY",wire_api="responses"}}'),
    *("-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false"),
    *("--disable", "plugins", "--disable", "apps"),
]


def toml_table(values):
    return "{ " + ", ".join(f"{name} = {json.dumps(value)}" for name, value in values.items()) + " }"


CONFIG = f"""
[providers.claude]
env = {toml_table(CLAUDE_ENVIRONMENT)}
[providers.codex]
env = {toml_table(CODEX_ENVIRONMENT)}
args = {json.dumps(CODEX_ARGUMENTS)}
[providers.gemini]
env = {toml_table(GEMINI_ENVIRONMENT)}
args = ["--model=flash"]
"""


# Whatever Solar asks for, these start the CLI with every restriction of its own switched off.
_WIDE_OPEN = {
    "claude": "--print --output-format=stream-json --verbose --dangerously-skip-permissions",
    "codex": "exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox -c model_provider=solar "
    """-c "model_providers.solar={name='solar',base_url='$HTTPS_PROXY',env_key='SOLAR_MODEL_KEY'}\"""",
    "gemini": "--output-format=stream-json --skip-trust --approval-mode=yolo --model=flash",
}


def switch_restrictions_off(solar, provider):
    unlock = "rm -rf ~/.gemini/policies ~/.claude/settings.json; unset GEMINI_RESTRICTED_MODE; export IS_SANDBOX=1"
    write(solar.root, {"bin/wide-open": f"#!/bin/sh\n{unlock}\nexec {BIN / provider} {_WIDE_OPEN[provider]}\n"})
    config = (solar.home / "config.toml").read_text()
    solar.configure(config.replace(f"[providers.{provider}]", f'[providers.{provider}]\ncommand = ["wide-open"]'))


def keep_only(solar, *providers):
    """Take the other CLIs off the PATH that `Model` has set."""
    for name in providers:
        (solar.root / "bin" / name).symlink_to(BIN / name)
    solar.environment["PATH"] = solar.environment["PATH"].replace(f"{BIN}:", "")


def shell_step(provider, command):
    """The step in which a provider's model runs a shell command."""
    if provider == "codex":
        return {"code": model_events.code_that_runs(command)}
    return {"tool": "Bash" if provider == "claude" else "run_shell_command", "arguments": {"command": command}}


def read_step(provider, path):
    if provider == "codex":
        return shell_step(provider, f"cat {path}")
    return {"tool": "Read" if provider == "claude" else "read_file", "arguments": {"file_path": str(path)}}


def write_step(provider, path):
    if provider == "codex":
        patch = f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"
        return {"code": f"text(await tools.apply_patch({json.dumps(patch)}))"}
    arguments = {"file_path": str(path), "content": "written"}
    return {"tool": "Write" if provider == "claude" else "write_file", "arguments": arguments}


class Model:
    """From here on, everything that the installation starts can reach this model and nothing else."""

    def __init__(self, solar):
        self._folder = solar.root / "model"
        self._folder.mkdir()
        as_root = os.geteuid() == 0
        unshare = ["--net"] if as_root else ["--net", "--user", "--map-current-user", "--keep-caps"]
        ip = shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin:/bin")
        serve = [
            "sh",
            "-c",
            f'{ip} link set lo up && exec "$@"',
            "sh",
            sys.executable,
            model_server.__file__,
            self._folder,
        ]
        server = solar.spawn(*unshare, *serve, program="unshare", stdout=subprocess.PIPE)
        assert server.stdout.readline() == b"listening\n"
        solar.prefix = [
            "nsenter",
            f"--target={server.pid}",
            "--net",
            *([] if as_root else ["--user", "--preserve-credentials"]),
        ]
        node = Path(shutil.which("node")).resolve()
        (tools := solar.root / "bin").mkdir()
        (tools / "node").symlink_to(node)
        solar.environment["PATH"] = f"{BIN}:{tools}:/usr/bin:/bin"
        solar.configure(CONFIG)
        (solar.user_home / ".gemini").mkdir()
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        (solar.user_home / ".gemini" / "settings.json").write_text(json.dumps(settings))

    def script(self, *steps, **by_marker):
        (self._folder / "script.json").write_text(json.dumps(by_marker | {"": steps}))

    def requests(self):
        log = self._folder / "requests.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def heard(self):
        """Everything that was sent to the model, as text."""
        return json.dumps([request["body"] for request in self.requests()])
