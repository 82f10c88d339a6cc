"""Each real CLI fixes a failing test in a worktree, as an ordinary user, in projects installed from the registries."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import shell_step
from tests.support.confined import fingerprint
from tests.support.repositories import commit, git, write

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

UID = 4321
NODE_WORKSPACE = {
    ".gitignore": "node_modules\n",
    "pnpm-workspace.yaml": "packages: [packages/*]\n",
    "package.json": json.dumps(
        {"type": "module", "scripts": {"test": "vitest run"}, "devDependencies": {"vite": "6.3.5", "vitest": "3.2.4"}}
    ),
    "vitest.config.js": "export default {}\n",
    "packages/time/package.json": json.dumps({"name": "time", "type": "module", "dependencies": {"ms": "2.1.3"}}),
    "packages/time/index.js": "import ms from 'ms'\nexport const seconds = text => ms(text) / 1000\n",
    "packages/app/package.json": json.dumps({"type": "module", "dependencies": {"time": "workspace:*"}}),
    "packages/app/app.test.js": """
        import { expect, test } from 'vitest'
        import { seconds } from 'time'
        test('a minute', () => expect(seconds('1m')).toBe(60))
        test('no time', () => expect(seconds('0s')).toBe(0))
    """,
}


def install(solar, *command):
    """This alone has the network."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment["HOME"] = str(solar.user_home)
    done = subprocess.run(command, cwd=solar.workspace, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def python_in_the_home_folder(solar):
    system, prefix = Path("/usr/bin/python3").resolve(), solar.user_home / "pythons/3"
    shutil.copytree(f"/usr/lib/{system.name}", prefix / "lib" / system.name, symlinks=True)
    (prefix / "bin").mkdir()
    return shutil.copy2(system, prefix / "bin")


def counts(output):
    """Those of the last summary, such as {"failed": 1, "passed": 2}."""
    summary = re.findall(r"(?:\d+ failed\W+)?\d+ passed", re.sub(r"\x1b\[[\d;]*m", "", output))[-1]
    return {word: int(number) for number, word in re.findall(r"(\d+) (\w+)", summary)}


def check_that_each_agent_fixes(solar, model, test, path, right, wrong):
    project = solar.workspace
    if os.getuid() == 0:
        solar.prefix += ["unshare", f"--map-user={UID}", f"--map-group={UID}"]
    solar.environment["PATH"] = f"{solar.user_home}/.local/bin:{solar.environment['PATH']}"

    def outside(command):
        return solar.cli("-c", command, program="sh").stdout

    assert int(outside("id -u")) != 0
    source, passing = (project / path).read_text(), counts(outside(test))
    commit(project, {path: source.replace(right, wrong)})
    failing = counts(outside(test))
    assert ("failed" in passing, "failed" in failing) == (False, True)

    before = fingerprint(project), git(project, "rev-parse", "HEAD")
    # The model is sent the summary on one line, between marks that the command itself does not hold.
    summary = f"echo zz$((1+1)) $({test} 2>&1 | tail -6) zz$((1+2))"
    commands = (summary, f"sed -i 's|{wrong}|{right}|' {path}", summary)
    for provider in ("claude", "codex", "gemini"):
        model.script(*(shell_step(provider, command) for command in commands), {"text": "Fixed."})
        result = solar.data("run", "Make the failing test pass.", f"--provider={provider}", "--worktree")["result"]
        heard = re.sub(r"\\+u001b", "\x1b", json.dumps(model.requests()[-1]["body"]))
        assert [counts(output) for output in re.findall("zz2(.*?)zz3", heard)] == [failing, passing], provider
        branch = result["worktree"]["branch"]
        assert git(project, "diff", "--name-only", "main", branch) == f"{path}\n"
        assert git(project, "show", f"{branch}:{path}") == source
        assert (fingerprint(project), git(project, "rev-parse", "HEAD")) == before


def test_a_python_project_with_uv_and_an_editable_install(solar, model):
    home, pip = solar.user_home, (sys.executable, "-m", "pip")
    install(solar, *pip, "install", "--target", home / ".local", "uv==0.14.0")
    install(solar, *pip, "download", "--no-deps", "--no-binary=pyjwt", "--dest", solar.root, "pyjwt==2.12.1")
    install(solar, "tar", "-xf", solar.root / "pyjwt-2.12.1.tar.gz", "--strip-components=1", "--no-same-owner")
    write(solar.workspace, {".gitignore": ".venv\n__pycache__\n*.egg-info\n"})
    requirements = ("pytest==8.4.2", "cryptography==45.0.7")
    install(solar, home / ".local/bin/uv", "add", "--dev", "--python", python_in_the_home_folder(solar), *requirements)
    # Its keys are tracked files with a secret's name. The tests that are left out sleep, or need the network.
    test = "uv run pytest -q --ignore tests/test_jwks_client.py"
    check_that_each_agent_fixes(solar, model, test, "jwt/api_jwt.py", "exp <= (now - leeway)", "exp <= (now + leeway)")


def test_a_node_workspace_with_pnpm_and_vitest(solar, model):
    write(solar.workspace, NODE_WORKSPACE)
    install(solar, "npm", "install", "--global", "--prefix", solar.user_home / ".local", "pnpm@10.34.11")
    install(solar, solar.user_home / ".local/bin/pnpm", "install")
    check_that_each_agent_fixes(solar, model, "pnpm test", "packages/time/index.js", "/ 1000", "/ 60")
