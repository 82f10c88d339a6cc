"""What a copy borrows, so that a project's tests run in it, and what it must not, or wrong code would pass."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.confined import each_sandbox, fingerprint, in_sandboxes, on_linux, scopes
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

WORKTREE = {"worktree": True}
TEST = '.venv/bin/python -c "import calc; print(calc.answer)"'


def with_an_environment(solar):
    """A project that is installed as editable, in an environment whose interpreter lies in the home folder."""
    project, prefix = solar.workspace, solar.user_home / ".local/share/pythons/3"
    (prefix / "bin").mkdir(parents=True)
    shutil.copy2(Path("/usr/bin/python3").resolve(), prefix / "bin/python3")
    commit(project, {"src/calc.py": "answer = 41\n", ".gitignore": ".venv\n__pycache__\ndist\n"})
    subprocess.run([prefix / "bin/python3", "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (packages,) = project.glob(".venv/lib/python*/site-packages")
    write(packages, {"calc.pth": f"{project}/src\n", "certifi/cacert.pem": "roots\n"})
    return packages


@on_linux
def test_an_editable_install_tests_the_copy_and_no_write_reaches_the_users_environment(solar, agent):
    project = solar.workspace
    with_an_environment(solar)
    write(project, {".venv/.env": "zzsecret"})
    agent.configure(f"sandbox_paths = ['{project}', '{project}/.venv', '{project}/src']")
    before = fingerprint(project)
    commands = (
        TEST,
        "echo 'answer = 4200' > src/calc.py",
        TEST,
        "cat .venv/lib/*/*/certifi/cacert.pem .venv/.env 2>/dev/null",
    )
    changes = agent.run(*commands, "touch .venv/installed", "git status -s", **WORKTREE)
    assert (changes["text"], fingerprint(project)) == ("41\n4200\nroots\n M src/calc.py\n", before)
    assert git(project, "diff", "--name-only", "main", changes["worktree"]["branch"]) == "src/calc.py\n"
    assert "It changed borrowed dependencies" in changes["worktree"]["diff_summary"]
    assert "borrowed" not in agent.run(TEST, **WORKTREE)["worktree"]["diff_summary"]
    assert agent.says(TEST, ask={}) == "41\n"
    assert agent.says(*commands[:3], "touch .venv/installed", **scopes(project)) == "41\n4200\n"
    assert ((project / "src/calc.py").read_text(), (project / ".venv/installed").exists()) == ("answer = 4200\n", False)


@in_sandboxes("another path")
def test_at_another_path_nothing_is_borrowed_that_points_back_and_setup_makes_it(solar, agent):
    with_an_environment(solar)
    agent.configure(f"sandbox_paths = ['{solar.root}']")
    said = agent.says("ls -A", f"cat {solar.workspace}/src/calc.py", 'echo "$PROMPT"', **WORKTREE)
    assert (said.startswith(".git\n.gitignore\nsrc\ncat: "), ".venv is absent" in said) == (True, True)
    setup = 'python3 -m venv --without-pip .venv && echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/calc.pth"'
    assert agent.says("echo 'answer = 42' > src/calc.py", TEST, **WORKTREE, setup=setup) == "42\n"


@each_sandbox
def test_a_node_workspace_runs_the_copys_packages_and_never_their_stale_build(solar, agent):
    project = solar.workspace
    sources = {"packages/lib/index.js": "module.exports = 'old'", "packages/built/package.json": '{"main": "dist"}'}
    commit(project, sources | {".gitignore": "node_modules/\ndist/\n"})
    write(
        project,
        {
            "packages/built/dist/index.js": "",
            "node_modules/dep/index.js": "module.exports = 'dep'",
            "node_modules/.cache/a": "",
        },
    )
    for name in ("lib", "built"):
        (project / "node_modules" / name).symlink_to(f"../packages/{name}")
    solar.environment["PATH"] += f":{Path(shutil.which('node')).parent}"
    commands = (
        "echo \"module.exports = 'new'\" > packages/lib/index.js; ls -A node_modules",
        "node -p \"require('lib') + require('dep')\"; node -p \"require('built')\" >/dev/null 2>&1 || echo unbuilt",
    )
    assert agent.says(*commands, **WORKTREE) == "built\ndep\nlib\nnewdep\nunbuilt\n"


@pytest.mark.parametrize("access", ["worktree", "scopes"])
def test_bytecode_never_stands_in_for_a_source_of_the_same_size_and_time(solar, agent, access):
    project = solar.workspace
    with_an_environment(solar)
    subprocess.run(TEST, shell=True, cwd=project, env={}, check=True, capture_output=True)
    assert list(project.glob("src/__pycache__/*"))
    seconds = int((project / "src/calc.py").stat().st_mtime)
    wrong = f"echo 'answer = 13' > src/calc.py; touch -d @{seconds} src/calc.py"
    assert agent.says(wrong, TEST, **WORKTREE if access == "worktree" else scopes(project)) == "13\n"


def install_a_copy(solar, packages):
    """As `pip install .` does."""
    origin = {"url": solar.workspace.as_uri(), "dir_info": {}}
    write(
        packages,
        {
            "calc.py": "answer = 41\n",
            "calc-1.dist-info/direct_url.json": json.dumps(origin),
            "calc-1.dist-info/RECORD": "calc.py,,\n",
        },
    )


def test_an_installed_copy_of_the_project_is_left_out(solar, agent):
    install_a_copy(solar, with_an_environment(solar))
    assert agent.says("echo 'answer = 13' > src/calc.py", TEST, **WORKTREE) == "13\n"


@pytest.mark.parametrize(
    "place", ["conda/envs/calc", ".pyenv/versions/3", ".cache/pypoetry/virtualenvs/calc", "linked"]
)
def test_an_installed_copy_is_left_out_of_an_environment_outside_the_checkout(solar, agent, place):
    home, prefix = solar.user_home, solar.user_home / place
    commit(solar.workspace, {".gitignore": ".venv\n"})
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", prefix], check=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    install_a_copy(solar, packages)
    write(home, {packages / "other.py": "other\n", ".pyenv/shims/shim": "#!/bin/sh\n", prefix / "pip.conf": "zzsecret"})
    if place == "linked":
        (solar.workspace / ".venv").symlink_to(prefix)
    solar.environment["PATH"] += f":{home}/conda/envs/calc/bin:{home}/.pyenv/shims"
    said = agent.says(f"cat {packages}/*.py; cat .venv/pip.conf 2>/dev/null", 'echo "$PROMPT"', **WORKTREE)
    assert (said.startswith("other\n"), "zzsecret" in said, f"{prefix} holds an installed copy" in said) == (
        True,
        False,
        True,
    )
    assert f"{prefix} holds an installed copy" in solar.cli("doctor").stdout


@on_linux
def test_a_package_of_the_project_that_pnpm_or_yarn_copied_is_left_out(solar, agent):
    wanted = {"@a/copied": "file:lib", "linked": "file:lib", "packed": "file:packed.tgz", "far": "file:../far"}
    manifest = json.dumps({"devDependencies": wanted})
    commit(solar.workspace, {"package.json": manifest, "lib/a.js": "", "packed.tgz": "", ".gitignore": "node_modules"})
    (solar.user_home / "far").mkdir()
    stale = [".pnpm/@a+lib@file+lib", ".pnpm/file+lib", "@a/copied"]
    kept = [".pnpm/far@file+..+far", ".pnpm/packed@file+packed.tgz", ".pnpm/peer@1_lib@file+lib", "far", "packed"]
    write(solar.workspace / "node_modules", {f"{folder}/a.js": "" for folder in (*stale, *kept)})
    (solar.workspace / "node_modules/linked").symlink_to("../lib")
    said = agent.says("cd node_modules; find -L . -name a.js -printf '%P\\n'", **WORKTREE)
    assert sorted(said.split()) == sorted(f"{folder}/a.js" for folder in (*kept, "linked"))


def test_a_generated_version_is_borrowed_wherever_the_project_is_installed(solar, agent):
    commit(solar.workspace, {"src/calc/__init__.py": "", ".gitignore": "_version.py\n"})
    write(solar.workspace, {"src/calc/_version.py": "version = '1.2'\n"})
    assert agent.says("cat src/calc/_version.py; git status -s", **WORKTREE) == "version = '1.2'\n"


@on_linux
def test_what_setup_or_pnpm_itself_changes_is_not_reported_as_the_agents_work(solar, agent):
    commit(solar.workspace, {".gitignore": "node_modules\n"})
    write(solar.workspace, {"node_modules/old/a.js": "", "node_modules/other/a.js": ""})
    fields = WORKTREE | {"setup": "rm -r node_modules/old"}
    summary = agent.run("touch node_modules/.pnpm-workspace-state-v1.json", **fields)["worktree"]["diff_summary"]
    assert "borrowed" not in summary
    assert "borrowed" in agent.run("touch node_modules/new", **fields)["worktree"]["diff_summary"]
    assert list(solar.home.glob("worktrees/*/layers/*.work")) == []


@pytest.mark.parametrize("access", ["worktree", "scopes"])
def test_cargo_builds_the_copy_even_if_the_user_builds_meanwhile(solar, agent, access):
    project = solar.workspace
    toolchain = Path(subprocess.check_output(["rustc", "--print=sysroot"], text=True).strip(), "bin")
    solar.environment["PATH"] = f"{toolchain}:{solar.environment['PATH']}"
    sources = {
        "Cargo.toml": "[package]\nname = 'calc'\nversion = '0.1.0'\n",
        "src/main.rs": 'fn main() { println!("right") }\n',
    }
    commit(project, sources | {".gitignore": "target\nCargo.lock\n"})

    def build():
        assert solar.cli("build", program=str(toolchain / "cargo")).returncode == 0

    build()
    fields = WORKTREE if access == "worktree" else scopes(project / "src")
    task = agent.pause(["sed -i s/right/wrong/ src/main.rs"], ["cargo run -q"], **fields)
    (project / "src/main.rs").touch()
    build()
    assert agent.resume(task)["text"] == "wrong\n"


@each_sandbox
def test_tools_in_the_home_folder_run_and_no_credentials_come_with_them(solar, agent):
    home = solar.user_home
    tools = {
        ".local/bin/plain": "#!/bin/sh\necho plain\n",
        ".local/share/apps/linked/bin/linked": '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/word"\n',
        ".local/share/apps/linked/lib/word": "linked\n",
        ".pyenv/shims/managed": f'#!/bin/sh\nexec "{home}/.pyenv/libexec/pyenv" exec managed\n',
        ".pyenv/libexec/pyenv": f'#!/bin/sh\nexec "{home}/.pyenv/versions/$(cat {home}/.pyenv/version)/bin/$2"\n',
        ".pyenv/version": "3.12\n",
        ".pyenv/versions/3.12/bin/managed": "#!/bin/sh\necho managed\n",
        "work/other/deploy": "#!/bin/sh\necho deploy\n",
        ".cargo/bin/cargo": "#!/bin/sh\necho cargo\n",
        ".cargo/registry/crate": "crate\n",
        ".cargo/config.toml": "[source.mirror]\ndirectory = 'm'\n[registry]\ntoken = 'zzsecret'\n",
    }
    credentials = (
        *(
            ".cargo/credentials.toml",
            ".npmrc",
            ".m2/settings.xml",
            ".config/gh/hosts.yml",
            ".local/share/uv/credentials/a",
        ),
        *(".cache/huggingface/token", ".local/bin/.env", "work/other/notes", ".local/state/history"),
        *(".pyenv/versions/3.12/pip.conf", ".pyenv/versions/conda/.condarc", ".asdf/installs/nodejs/22/etc/npmrc"),
    )
    write(home, tools | dict.fromkeys(credentials, "zzsecret"))
    (home / ".local/bin/linked").symlink_to("../share/apps/linked/bin/linked")
    (home / ".local/bin/deploy").symlink_to(home / "work/other/deploy")
    solar.environment["PATH"] += "".join(f":{home}/{name}" for name in (".local/bin", ".pyenv/shims", ".cargo/bin", ""))
    commit(solar.workspace)
    commands = (
        "plain; linked; managed; deploy; cargo",
        "cat ~/.cargo/registry/crate",
        "grep -c mirror ~/.cargo/config.toml",
    )
    said = agent.says(*commands, f"grep -Rs zzsecre[t] ~ {home}", "touch ~/.cargo/registry/new 2>/dev/null", **WORKTREE)
    assert (said, (home / ".cargo/registry/new").exists()) == (
        "plain\nlinked\nmanaged\ndeploy\ncargo\ncrate\n1\n",
        False,
    )


def test_an_agent_is_told_how_to_have_uv_install_a_new_dependency(solar, agent):
    with_an_environment(solar)
    commit(solar.workspace, {"uv.lock": ""})
    assert "Run `uv sync` after changing dependencies." in agent.says('echo "$PROMPT"', **WORKTREE)
    assert "UV_NO_SYNC" not in solar.cli("doctor").stdout


def test_a_login_shell_keeps_the_users_path(solar, agent):
    folder = solar.user_home / "Jo's $tools"
    write(folder, {"mine": "#!/bin/sh\necho mine\n"})
    solar.environment["PATH"] += f":{folder}"
    commit(solar.workspace)
    assert agent.says("bash -lc mine", **WORKTREE) == "mine\n"


def test_doctor_says_what_a_confined_agent_would_lack(solar, agent):
    project = solar.workspace
    with_an_environment(solar)

    def findings():
        checks = json.loads(solar.cli("--json", "doctor").stdout)["data"]["checks"]
        return [(check["state"], check["detail"]) for check in checks if check["check"] == "repository"]

    assert findings() == [("warning", "It has no check, so work in it ends unchecked.")]
    commit(project, {".solar.toml": 'check = "true"'})
    assert [state for state, _ in findings()] == ["ok"]
    commit(project, {"Makefile": "", "go.mod": ""})
    write(project, {"dist/a.js": "", ".env": "", "target/CACHEDIR.TAG": "", ".coverage": ""})
    write(project, {".git/info/exclude": "target\n.coverage\n"})
    write(solar.user_home, {"bin/make": "#!/bin/sh\ncat ~/.makerc\n", ".makerc": ""})
    solar.environment["PATH"] = f"{solar.user_home}/bin:{solar.environment['PATH']}"
    details = "\n".join(detail for _, detail in findings())
    expected = (
        "secrets, and are absent: .env.",
        "ignored, and absent: dist.",
        "go is not on",
        "`make --version` fails in the sandbox",
    )
    assert [words in details for words in expected] == [True] * 4, details
    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/main\n"


@on_linux
def test_a_cloned_dependency_has_its_files_and_not_its_git_config(solar, agent):
    project = solar.workspace
    commit(project, {".gitignore": "vendor\n"})
    commit(project / "vendor/acme/lib", {"lib.php": "code\n"})
    git(project / "vendor/acme/lib", "remote", "add", "origin", "https://u:zzsecret@example.invalid/r.git")
    write(project, {"vendor/acme/.env": "zzsecret"})
    for access in (WORKTREE, {"ask": {}}):
        assert agent.says("grep -rs zzsecre[t] .", "cat vendor/acme/lib/lib.php", **access) == "code\n"
