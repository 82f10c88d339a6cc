"""What `solar init` proposes, and that what it writes works."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from gateway.setup.project import proposals
from tests.support.repositories import commit, write

PYPI = ("files.pythonhosted.org", "pypi.org")
PYTEST = {"tests/test_a.py": "def test_a():\n    pass\n"}
UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = json.dumps({"scripts": {"test": "node --test"}, "devDependencies": {"a": "1"}})


@pytest.fixture
def propose(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "UV_", "NPM_", "GOPROXY", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def proposal(files, users=None):
        write(tmp_path / "home", users or {})
        write(tmp_path / "project", files)
        return proposals.for_project(tmp_path / "project")

    return proposal


@pytest.mark.parametrize(
    ("files", "check", "in_setup", "hosts"),
    [
        ({"tests/test_a.py": UNITTEST}, "python3 -m unittest discover -s tests", None, ()),
        (
            PYTEST | {"pyproject.toml": "\ufeff[project.optional-dependencies]\r\ntest = []\r\n"},
            ".venv/bin/python -m pytest",
            "-e '.[test]' pytest",
            PYPI,
        ),
        ({"test_a.py": UNITTEST, "pyproject.toml": "[project]\nname = 'a'"}, "python3 -m unittest", None, ()),
        (PYTEST | {"uv.lock": ""}, "uv run --no-sync python -m pytest", "uv sync", PYPI),
        (PYTEST | {"poetry.lock": ""}, "poetry run python -m pytest", "poetry install", PYPI),
        ({"package.json": PACKAGE, "pnpm-lock.yaml": ""}, "pnpm test", "pnpm install", ("registry.npmjs.org",)),
        (
            {"Cargo.toml": "[workspace]"},
            "cargo test --workspace",
            "cargo fetch",
            ("index.crates.io", "static.crates.io"),
        ),
        ({"go.mod": ""}, "go test ./...", "go mod download", ("proxy.golang.org", "sum.golang.org")),
        ({"Makefile": "test: build\n"}, "make test", None, ()),
    ],
)
def test_a_project_is_recognised_by_its_files(propose, files, check, in_setup, hosts):
    proposal = propose(files)
    assert (proposal.check, set(proposal.hosts) >= set(hosts)) == (check, True)
    assert proposal.setup is None if in_setup is None else in_setup in proposal.setup


def test_the_users_own_registries_are_named_without_their_logins(propose):
    users = {
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:zztoken@py.example.com:8443/simple\n",
        ".npmrc": "registry=https://js.example.com/\n//js.example.com/:_authToken=zztoken\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+https://rs.example.com/"',
    }
    proposal = propose(PYTEST | {"package.json": PACKAGE, "Cargo.toml": ""}, users)
    assert set(proposal.hosts) >= {"py.example.com:8443", "js.example.com", "rs.example.com"}
    assert ("pypi.org" in proposal.hosts, "zztoken" in repr(proposal)) == (False, False)
    assert "PIP_INDEX_URL=https://py.example.com:8443/simple " in proposal.setup


def test_with_no_tests_or_no_repository_it_says_what_to_do(solar):
    assert "git repository" in solar.cli("init").stderr
    commit(solar.workspace, {"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'})
    refused = solar.cli("init")
    assert (refused.returncode, "--check" in refused.stderr) == (2, True)


@pytest.mark.full
@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": UNITTEST},
        {"package.json": '{"scripts": {"test": "node --test"}}', "a.test.js": "require('node:test')('a', () => {})"},
        {
            "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"',
            "src/lib.rs": "#[test] fn a() {}",
            ".gitignore": "target",
        },
    ],
    ids=["python", "node", "rust"],
)
def test_what_it_writes_checks_a_real_task(solar, agent, files):
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    solar.environment["PATH"] += f":{Path(shutil.which('node')).parent}:{toolchain}/bin"
    commit(solar.workspace, files)
    assert solar.data("init")["trial"]["status"] == 0
    commit(solar.workspace)
    ran = json.loads(
        solar.cli("--json", "run", "$ touch notes", "--provider=claude", "--worktree", "--hosts=a.test").stdout
    )
    assert ran["data"]["result"]["verdict"] == "passed"


@pytest.mark.full
def test_it_keeps_what_the_file_has_and_writes_nothing_that_cannot_start(solar):
    settings = solar.workspace / ".solar.toml"
    commit(solar.workspace, {"test_a.py": UNITTEST, ".solar.toml": "# Mine.\nfix_rounds = 1\n"})
    failed = solar.cli("init", "--check=no-such-runner")
    assert (failed.returncode, "could not start" in failed.stdout, settings.read_text()) == (
        1,
        True,
        "# Mine.\nfix_rounds = 1\n",
    )
    assert "fails on the current commit" in solar.cli("init", "--check=false").stdout
    assert (settings.read_text()[:7], tomllib.loads(settings.read_text())) == (
        "# Mine.",
        {"fix_rounds": 1, "check": "false"},
    )
