import json
import shutil

import pytest

from gateway.setup.service.inspection import NATIVE
from tests.support import postgres
from tests.support.installation import eventually
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.parametrize("service", [NATIVE], indirect=True)
full = pytest.mark.full

SETTINGS = 'model = "mine"\n'


@pytest.fixture
def project(solar, service):
    commit(solar.workspace, {"a": "1\n"})
    write(solar.user_home, {".codex/config.toml": SETTINGS})
    return solar.workspace


def work(solar, script):
    ran = solar.cli("--json", "run", script, "--provider=shell", "--worktree")
    return json.loads(ran.stdout)["data"]["task_id"]


def has_entry(solar):
    return (solar.user_home / ".codex/config.toml").read_text() != SETTINGS


def test_it_asks_then_removes_everything_but_the_data_and_the_unlanded_work(solar, service, project):
    solar.data("mcp", "install")
    service.install()
    task_id = work(solar, "echo agent > b")
    (solar.home / "worktrees" / task_id / "by-hand").write_text("mine")

    status, screen = solar.at_terminal("uninstall", answer="n")
    assert (status != 0, f"solar/{task_id}  echo agent" in screen, "Would stop" in screen) == (True, True, True)
    assert (has_entry(solar), service.status().running) == (True, True)

    assert solar.at_terminal("uninstall", answer="y")[0] == 0
    after = service.status()
    assert (has_entry(solar), after.installed, after.worker_running) == (False, False, False)
    assert list(solar.home.glob("worktrees/*")) == []

    again = solar.data("uninstall")
    assert (again["clients"], again["service"]["steps"], again["copies_removed"], again["data"]) == ([], [], 0, "kept")
    own, by_hand = (each["branch"] for each in again["unlanded_branches"])
    assert git(project, "show", f"{own}:b", f"{by_hand}:by-hand") == "agent\nmine"


def test_without_a_terminal_it_needs_yes_and_a_dry_run_changes_nothing(solar, project):
    assert (solar.data("uninstall", "--delete-data")["data"], solar.home.exists()) == ("absent", False)
    solar.data("mcp", "install")
    assert json.loads(solar.cli("--json", "uninstall").stdout)["error"]["code"] == "terminal_required"
    assert solar.data("uninstall", "--delete-data", "--dry-run")["data"] == "deleted"
    assert (has_entry(solar), solar.home.exists()) == (True, True)


@full
def test_only_work_that_no_branch_of_the_users_has_is_named_and_it_can_still_land(solar, project):
    landed, merged, discarded, waiting = (work(solar, f"touch {name}") for name in "bcde")
    work(solar, "true")
    solar.data("task", "land", landed)
    solar.data("task", "discard", discarded)
    git(project, "branch", "mine", f"solar/{merged}")
    assert [each["task_id"] for each in solar.data("uninstall", "--yes")["unlanded_branches"]] == [waiting]
    solar.data("task", "land", waiting)
    assert (project / "e").exists()


@full
def test_deleting_the_data_of_a_used_installation_leaves_only_the_branches(solar, service, project):
    solar.configure("")
    solar.cli("setup")
    solar.data("backup")
    solar.mcp().search(scope="capabilities", query="anything")
    task_id = work(solar, "touch b")
    assert solar.data("uninstall", "--delete-data", "--yes")["data"] == "deleted"
    assert solar.data("uninstall", "--delete-data")["data"] == "absent"
    assert (solar.home.exists(), has_entry(solar), git(project, "fsck", "--no-dangling")) == (False, False, "")
    assert git(project, "ls-tree", "--name-only", f"solar/{task_id}") == "a\nb\n"


@full
@pytest.mark.parametrize("trouble", ["gone", "no task", "store"])
def test_a_copy_whose_work_cannot_be_saved_stays_and_so_does_the_data(solar, project, trouble):
    solar.data("mcp", "install")
    copy = solar.home / "worktrees" / work(solar, "echo agent > b")
    if trouble == "gone":
        shutil.rmtree(project / ".git")
    elif trouble == "no task":
        copy = copy.rename(copy.with_name("unknown"))
    else:
        (solar.home / "state.sqlite").write_text("Not a database. " * 100)
    done = solar.cli("uninstall", "--delete-data", "--yes")
    assert (done.returncode, str(copy) in done.stdout, "Traceback" in done.stderr) == (1, True, False)
    assert ((copy / "b").read_text(), has_entry(solar)) == ("agent\n", False)
    if trouble != "store":
        shutil.rmtree(copy)
        assert solar.data("uninstall", "--delete-data", "--yes")["data"] == "deleted"


def test_changes_that_could_not_be_applied_keep_the_data(solar, project):
    solar.data("mcp", "install")
    write(solar.home, {"runs/one.kept/notes": "The only copy"})
    done = solar.cli("uninstall", "--delete-data", "--yes")
    assert (done.returncode, "one.kept" in done.stdout) == (1, True)
    assert (solar.home / "runs/one.kept/notes").exists()


@full
def test_the_work_of_a_run_whose_worker_was_killed_reaches_its_branch(solar, project):
    worker = solar.worker()
    started = solar.root / "started"
    task_id = solar.mcp().authorized(f"echo half > b; touch {started}; sleep 60", worktree=True)["task_id"]
    eventually(started.exists)
    assert "started by hand" in solar.cli("uninstall", "--yes").stderr
    worker.kill()
    worker.wait()
    assert [each["task_id"] for each in solar.data("uninstall", "--yes")["unlanded_branches"]] == [task_id]
    assert git(project, "show", f"solar/{task_id}:b") == "half\n"


def test_neither_another_installations_entry_nor_the_users_own_files_are_touched(solar, project):
    solar.data("mcp", "install")
    other = {"SOLAR_HOME": str(solar.root / "other")}
    assert solar.cli("uninstall", "--yes", environment=other).returncode == 0
    write(solar.home, {"thesis.tex": "Mine"})
    refused = solar.cli("uninstall", "--delete-data", "--yes")
    assert (refused.returncode, "thesis.tex" in refused.stderr) == (1, True)
    assert (has_entry(solar), (solar.home / "thesis.tex").exists()) == (True, True)


@pytest.mark.only_on("postgresql")
def test_a_shared_database_is_never_deleted(solar, project, url):
    solar.share(url)
    task_id = work(solar, "touch b")
    done = solar.cli("uninstall", "--delete-data", "--yes")
    assert (done.returncode, solar.home.exists(), f"solar/{task_id}" in done.stdout) == (0, False, True)
    assert postgres.sql(url, "SELECT id FROM tasks") == [(task_id,)]


@pytest.mark.full
def test_a_dry_run_names_a_running_worker_and_what_a_rehearsal_leaves_is_solars_own(solar, service):
    worker = solar.worker()
    (solar.home / "rehearsals").mkdir(exist_ok=True)
    assert "still going" in solar.cli("uninstall", "--delete-data", "--dry-run").stdout
    worker.terminate()
    worker.wait()
    assert solar.data("uninstall", "--delete-data", "--yes")["data"] == "deleted"
