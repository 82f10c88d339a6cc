"""The sandbox alone, around a stand-in that has no restrictions of its own."""

import hashlib
import json
import os
import shutil

import psutil
import pytest

from tests.support import stand_ins
from tests.support.installation import eventually, is_alive
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write
from tests.support.stand_ins import prompt

pytestmark = pytest.mark.full

CLAUDE = {"provider": "claude"}


@pytest.fixture
def client(solar):
    stand_ins.install(solar)
    return solar.mcp()


def answer(client, task):
    result = client.wait(task)["result"]
    assert result["outcome"] == "completed", result
    return result["text"]


def without_bwrap(solar):
    (tools := solar.root / "path").mkdir()
    for name in ("git", "cat", "touch"):
        (tools / name).symlink_to(shutil.which(name))
    return tools


def test_an_ask_sees_its_folder_and_nothing_private(solar, client):
    secrets = [
        ".env",
        ".env.local",
        "deep/er/.ENV",
        "id_rsa",
        "tls/a.pem",
        ".claude/settings.json",
        ".mcp.json",
        "linked",
    ]
    write(solar.workspace, dict.fromkeys(secrets, "zzsecret") | {"plain": "zzplain"})
    (solar.workspace / ".env.prod").symlink_to("linked")
    (solar.workspace / "escape").symlink_to(solar.user_home)
    write(solar.user_home, {".ssh/key": "zzsecret", "tools/notes": "zzsecret", ".codex/auth.json": '{"a": "zzsecret"}'})
    solar.worker()
    commands = [
        f"grep -Rs zz . {solar.user_home} {solar.root} $HOME",
        f"ls {solar.home}",
        "cat /etc/shadow",
        "touch new plain",
    ]
    text = answer(client, client.queue(prompt(*commands), **CLAUDE, ask={}))
    assert ("zzplain" in text, "zzsecret" in text, "state.sqlite" in text, "root:" in text) == (
        True,
        False,
        False,
        False,
    )
    assert text.count("Read-only file system") == 2
    eventually(lambda: [path.suffix for path in (solar.home / "runs").iterdir()] == [".log"])


def test_solars_own_data_is_hidden_even_inside_the_folder(solar):
    solar.home = solar.workspace / "data"
    solar.environment["SOLAR_HOME"] = str(solar.home)
    stand_ins.install(solar)
    assert solar.cli("run", prompt("ls -A data 2>/dev/null | wc -l"), "--provider=claude", "--ask").stdout == "0\n"


@pytest.mark.parametrize(
    "folder", [".nvm/versions/node/v22/lib/node_modules/cli/bin", ".local/share/cli/versions", ".local/bin", "."]
)
def test_a_cli_is_found_wherever_it_is_installed_and_brings_no_neighbours(solar, folder):
    stand_ins.install(solar, folder=folder)
    write(
        solar.user_home, dict.fromkeys(("notes", ".local/share/other/key", ".local/state/key", ".nvm/key"), "zzsecret")
    )
    (solar.root / "links").mkdir()
    (solar.root / "links" / "claude").symlink_to(solar.user_home / folder / "stand-in")
    solar.configure("")
    solar.environment["PATH"] += f":{solar.root}/links"
    assert solar.cli("run", prompt(f"grep -rs zzsecret {solar.user_home}", "echo ran"), "--ask").stdout == "ran\n"


def test_the_owner_can_show_more_to_one_provider_or_to_all(solar):
    stand_ins.install(solar, config='sandbox_paths = ["~/toolchain"]')
    solar.configure('sandbox_paths = ["~/data"]\n' + (solar.home / "config.toml").read_text())
    write(solar.user_home, {"toolchain/file": "one ", "data/file": "all"})
    assert (
        solar.cli("run", prompt("cat ~/toolchain/file ~/data/file"), "--provider=claude", "--ask").stdout == "one all\n"
    )


def test_a_folder_that_became_a_link_out_of_the_workspace_waits_for_a_person(solar, client):
    (folder := solar.workspace / "docs").mkdir()
    task = client.queue(prompt("cat file"), **CLAUDE, ask={"folder": str(folder)})
    write(solar.root, {"elsewhere/file": "outside"})
    folder.rmdir()
    folder.symlink_to(solar.root / "elsewhere")
    solar.worker()
    waiting = client.wait(task)
    assert (task["risk"], waiting["risk"], waiting["awaiting_approval"], client.view(task)["attempts"]) == (
        "low",
        "high",
        True,
        0,
    )
    assert answer(client, client.ok("task.authorize_run", ref(waiting))) == "outside"
    assert f"Folder: {solar.root / 'elsewhere'}" in client.forms[0]["message"]


@pytest.mark.parametrize(
    "bwrap", [None, "#!/bin/sh\nexit 1", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"']
)
def test_without_a_sandbox_that_passes_its_probe_an_ask_waits_and_says_what_to_install(solar, client, bwrap):
    tools = without_bwrap(solar)
    write(tools, {"bwrap": bwrap} if bwrap else {})
    task = client.queue(prompt("touch ran"), **CLAUDE, ask={})
    worker = solar.worker(environment={"PATH": str(tools)})
    waiting = client.wait(task)
    assert (waiting["risk"], waiting["awaiting_approval"], "Install bubblewrap" in waiting["next"]) == (
        "high",
        True,
        True,
    )
    assert client.queue(**CLAUDE, ask={})["awaiting_approval"]
    refused = solar.cli("run", prompt("touch ran"), "--provider=claude", "--ask", environment={"PATH": str(tools)})
    assert (refused.returncode, "Install bubblewrap" in refused.stderr) == (1, True)

    worker.terminate()
    worker.wait()
    solar.worker()
    assert "Read-only" in answer(client, task)
    assert not (solar.workspace / "ran").exists()


def test_a_sandbox_that_leaves_the_network_open_fails_its_probe(solar):
    keeps_the_network = f'exec {shutil.which("bwrap")} "${{@/#--new-session/--share-net}}"'
    write(solar.root, {"leaky/bwrap": f"#!/bin/bash\n{keeps_the_network}"})
    stand_ins.install(solar)
    options = ("run", prompt("echo ran"), "--provider=claude", "--ask")
    refused = solar.cli(*options, environment={"PATH": f"{solar.root}/leaky:{solar.environment['PATH']}"})
    assert (refused.returncode, "did not confine its probe" in refused.stderr) == (1, True)
    assert solar.cli(*options).stdout == "ran\n"


def test_consent_to_a_sandboxed_run_is_no_consent_once_the_sandbox_is_gone(solar, client):
    tools = without_bwrap(solar)
    (tools / "bwrap").symlink_to(shutil.which("bwrap"))
    solar.worker(environment={"PATH": str(tools)})
    (tools / "bwrap").unlink()
    policy = {"mode": "write", "scopes": [str(solar.workspace / "out")]}
    waiting = client.wait(client.authorized(prompt("touch ran"), **CLAUDE, access_policy=policy))
    assert (waiting["awaiting_approval"], (solar.workspace / "ran").exists()) == (True, False)
    answer(client, client.ok("task.authorize_run", ref(waiting)))
    assert ["NOT enforced" in form["message"] for form in client.forms] == [False, True]


def test_cancel_and_a_workers_death_end_everything_in_the_sandbox(solar, client):
    worker = psutil.Process(solar.worker().pid)
    for end in (lambda task: client.ok("task.cancel", ref(client.view(task))), lambda task: worker.kill()):
        task = client.queue(prompt("(env -i setsid sleep 301 &)", "sleep 302"), **CLAUDE, ask={})
        sleepers = eventually(lambda: len(found := [p for p in worker.children(True) if _is_sleep(p)]) == 2 and found)
        end(task)
        eventually(lambda sleepers=sleepers: not any(is_alive(process.pid) for process in sleepers))


def _is_sleep(process):
    try:
        return process.name() == "sleep"
    except psutil.Error:
        return False


@pytest.mark.parametrize(("provider", "reading"), [("agent", "--mode ask"), ("agy", "--mode plan")])
def test_an_unverified_provider_waits_until_the_owner_trusts_it(solar, provider, reading):
    stand_ins.install(solar, provider)
    solar.worker()
    client = solar.mcp()
    task = client.queue(prompt('echo "$ARGUMENTS" zzprompt'), provider=provider, ask={"model": "m"})
    assert (task["awaiting_approval"], "trust_unverified" in task["risk_reason"]) == (True, True)
    stand_ins.install(solar, provider, config="trust_unverified = true")
    eventually(lambda: not client.view(task)["awaiting_approval"])
    text = answer(client, task)
    assert (reading in text, "--model=m" in text, text.count("zzprompt")) == (True, True, 1)


def test_a_review_reads_all_of_one_commit_and_starts_nothing_that_the_repository_names(solar, client):
    project = solar.workspace
    files = {"run.sh": "#!/bin/sh\n", ".env.example": "A=", ".claude/settings.json": "{}", "a.txt": "committed\n"}
    base = commit(project, files | {".gitattributes": "* filter=trap diff=trap\na.txt export-ignore"})
    (project / "link").symlink_to("/etc/passwd")
    commit(project / "vendor", {"file": "x"})
    head = commit(project, {"a.txt": "reviewed\n", ".env.example": "zzexample"})
    write(project, {".env": "zzsecret"})
    task = client.queue(
        prompt("ls -A . vendor", "git status -s", "git log --oneline | wc -l", "cat a.txt link", 'echo "$PROMPT"'),
        **CLAUDE,
        review={
            "profile": "repository_readonly_v1",
            "repository": str(project),
            "commit": "main",
            "base": base[:8],
            "rules": ["zzrule"],
        },
    )
    later = commit(project, {"a.txt": "zzlater\n"})
    for key in ("filter.trap.smudge", "filter.trap.clean", "diff.trap.textconv", "diff.external", "core.fsmonitor"):
        git(project, "config", key, f"touch {solar.root}/sprung")
    solar.worker()
    heading, _, body = answer(client, task).partition("\n\n")
    assert heading.splitlines() == [
        f"Reviewed commit: {head}",
        f"Compared with: {base}",
        f"HEAD is elsewhere, at {later}.",
    ]
    listing = (
        ".: .claude .env.example .git .gitattributes .solar-review.diff a.txt link run.sh vendor vendor: .git file"
    )
    assert " ".join(body.split()).startswith(f"{listing} 2 reviewed /etc/passwdYou are")
    words = ("+reviewed", "+zzexample", "zzrule", "zzsecret", "zzlater")
    assert [word in body for word in words] == [True, True, True, False, False]
    assert not (solar.root / "sprung").exists()


def test_a_review_whose_snapshot_is_gone_says_so(solar, client):
    commit(solar.workspace, {"a.txt": "old\n"})
    write(solar.workspace, {"a.txt": "edited\n"})
    task = client.queue(prompt("cat a.txt"), **CLAUDE, review={"working_tree": True})
    shutil.rmtree(solar.home / "snapshots")
    solar.worker()
    assert "Ask for a new review" in client.wait(task)["result"]["error"]


def test_a_review_of_uncommitted_work_is_of_the_moment_it_was_stored_and_touches_nothing(solar, client):
    project = solar.workspace
    head = commit(
        project, {"a.txt": "old\n", "gone.txt": "x", ".gitignore": "ignored\n", ".gitattributes": ".git* filter=trap"}
    )
    write(project, {"a.txt": "edited\n", "new.txt": "untracked\n", "ignored": "x", ".env": "zzsecret"})
    (project / "gone.txt").unlink()
    git(project, "config", "filter.trap.clean", f"touch {solar.root}/sprung")
    before = {path: path.read_bytes() for path in (project / ".git").rglob("*") if path.is_file()}
    task = client.queue(prompt("ls", "cat a.txt new.txt"), **CLAUDE, review={"working_tree": True})
    write(project, {"a.txt": "later\n"})
    solar.worker()
    text = answer(client, task)
    assert (f"uncommitted work on {head}" in text, text.endswith("\n\na.txt\nnew.txt\nedited\nuntracked\n")) == (
        True,
        True,
    )
    assert {path: path.read_bytes() for path in (project / ".git").rglob("*") if path.is_file()} == before
    assert not (solar.root / "sprung").exists()


def test_a_text_review_sees_only_its_evidence_while_that_still_holds(solar, client):
    write(solar.workspace, {"a.txt": "abc"})
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    evidence = [{"source_path": str(solar.workspace / "a.txt"), "content": "abc", "sha256": sha256}]
    review = {"profile": "text_only_review_v1", "evidence": evidence}
    solar.worker()
    text = answer(client, client.queue(prompt(f"ls -A . {solar.workspace}", 'echo "$PROMPT"'), **CLAUDE, review=review))
    assert ("No such file" in text, "\nabc\n</evidence>" in text) == (True, True)
    write(solar.workspace, {"a.txt": "changed"})
    assert client.wait(client.queue(**CLAUDE, review=review))["result"]["error_code"] == "review_input_mismatch"


def batch(client, *instructions):
    reviews = [
        {"key": f"r{n}", "title": f"r{n}", "instructions": text, **CLAUDE} for n, text in enumerate(instructions)
    ]
    return client.queue(prompt('echo "$PROMPT"'), **CLAUDE, review_batch={"reviews": reviews})


def test_a_failed_reviewer_is_reported_and_with_none_left_there_is_no_synthesis(solar, client):
    commit(solar.workspace)
    # With no login, an early failure is put down to that.
    stand_ins.install(solar, config='env = { ANTHROPIC_API_KEY = "sk-ant-made-up" }')
    solar.worker()
    text = answer(client, batch(client, prompt("echo zzfinding"), prompt("exit 1")))
    assert [
        line in text for line in ("r0 (claude): completed", "r1 (claude): failed, provider_failed", "zzfinding")
    ] == [True] * 3, text
    assert client.wait(batch(client, prompt("exit 1")))["result"]["error_code"] == "subtasks_failed"


def test_reviewers_run_in_parallel_and_cancelling_the_parent_cancels_them(solar, client):
    commit(solar.workspace)
    solar.worker()
    parent = batch(client, *[prompt("sleep 300")] * 5)
    eventually(lambda: client.search(scope="tasks", state="active")["count"] == 3)
    status = client.view(parent, "status")
    assert (status["blocked_by"], len(status["subtask_ids"])) == ("subtasks", 5)
    client.ok("task.cancel", ref(status))
    eventually(lambda: client.search(scope="tasks", state="cancelled")["count"] == 6)


def test_a_run_has_only_the_access_token_and_nothing_that_it_writes_reaches_the_users_login(solar, client):
    login = {"claudeAiOauth": {"accessToken": "a1", "refreshToken": "zzrefresh"}, "mcpOAuth": {"other": "zzsecret"}}
    write(solar.user_home, {".claude/.credentials.json": json.dumps(login)})
    solar.worker()
    change = "sed -i s/a1/a2/ ~/.claude/.credentials.json"
    said = answer(client, client.queue(prompt("cat ~/.claude/.c*", change), **CLAUDE, ask={}))
    assert ('"a1"' in said, "zz" in said) == (True, False)
    assert json.loads((solar.user_home / ".claude/.credentials.json").read_text()) == login


def run(solar, *options_and_commands):
    options = [word for word in options_and_commands if word.startswith("--")]
    commands = [word for word in options_and_commands if word not in options]
    stand_ins.install(solar)
    return solar.data("run", prompt(*commands), "--provider=claude", *options)["result"]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_no_git_config_can_be_read_and_git_still_works(solar, object_format):
    project, library, url = solar.workspace, solar.root / "library", "https://u:zztoken@example.invalid/r.git"
    for folder in (project, library):
        git(solar.root, "init", f"--object-format={object_format}", "--initial-branch=main", str(folder))
        commit(folder, {"a.txt": "a"})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/library")
    commit(project)
    git(project, "init", "--bare", "mirror")
    git(project, "config", "extensions.worktreeConfig", "true")
    git(project, "config", "include.path", "private")
    for where in ("--worktree", "--file=.git/private"):
        git(project, "config", where, "http.extraHeader", "zztoken")
    for folder in (project, project / "vendor/library", project / "mirror"):
        git(folder, "remote", "add", "private", url)
    search = (f"grep -rs zztoken {project}", "git remote -v", "git log -1 --format=%s")
    assert run(solar, "--worktree", *search, "git status --short")["text"] == "A commit\n"
    assert run(solar, "--ask", *search, "git -C vendor/library status -sb")["text"] == "A commit\n## main\n"
    assert run(solar, "--ask", "--folder=.git", *search)["error_code"] == "folder_invalid"


def test_a_reader_is_told_which_files_are_hidden(solar):
    write(solar.workspace, {"locales/en/auth.json": "{}"} | {f"tls/{number}.pem": "" for number in range(21)})
    text = run(solar, "--ask", 'echo "$PROMPT"')["text"]
    assert (f"\n {solar.workspace}/locales/en/auth.json\n" in text, "\n and 2 more\n" in text) == (True, True)


def test_a_review_of_uncommitted_work_shows_no_filtered_file_in_plain_and_lists_what_it_lacks(solar):
    project = solar.workspace
    commit(project)
    git(project, "config", "filter.crypt.clean", "tr a-z n-za-m")
    commit(project, {".gitattributes": "vault/** filter=crypt\n", "vault/touched": "zzsecret\n"})
    os.utime(project / "vault/touched", (1, 1))
    write(project, {"vault/new": "zzsecret\n", "locales/fr/auth.json": "{}", ".claude/a": "", ".claude/b": ""})
    commit(project / "nested", {"file": "x"})
    heading, _, body = run(solar, "--working-tree", "cat vault/* .solar-review.diff")["text"].partition("\n\n")
    assert body == "mmfrperg\n"
    assert heading.splitlines()[3:] == [
        "The diff is empty.",
        "HEAD has not moved since.",
        "Left out or made inert: .claude, locales/fr/auth.json, nested (nested repository), "
        "vault/new (needs a git filter), vault/touched (needs a git filter)",
    ]


def test_evidence_may_be_an_excerpt_or_have_other_line_ends(solar, client):
    write(solar.workspace, {"win.py": "\ufeffa = 1\r\nb = 2\r\n", "long": "x" * (2**20 - 2) + "edge", ".env": "KEY=zz"})
    solar.worker()

    def review(name, content):
        digest = hashlib.sha256(content.encode()).hexdigest()
        evidence = [{"source_path": str(solar.workspace / name), "content": content, "sha256": digest}]
        result = client.wait(client.queue(prompt("echo fine"), **CLAUDE, review={"evidence": evidence}))["result"]
        return result["error_code"] or result["text"].replace(f"{solar.workspace}/", "").strip()

    assert review("win.py", "a = 1\nb = 2") == review("win.py", "\ufeffa = 1\r\nb = 2\r\n") == "fine"
    assert review("win.py", "b = 2\n") == "Reviewed only in part: win.py\n\nfine"
    assert review("long", "edge") == "Reviewed only in part: long\n\nfine"
    assert review("win.py", "b = 3\n") == review(".env", "KEY=z") == "review_input_mismatch"
