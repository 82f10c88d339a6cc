import pytest

from gateway.operations.tasks import diff
from shared.base import limits
from tests.support import work
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.anyio


async def pages(gateway, task, **arguments):
    found = [await gateway.ok("task.diff", task | arguments)]
    while found[-1]["next_cursor"]:
        found.append(await gateway.ok("task.diff", task | arguments | {"cursor": found[-1]["next_cursor"]}))
    return found


@pytest.mark.only_on("sqlite")
async def test_the_pages_fit_a_client_and_add_up_to_gits_own_diff(gateway, database):
    project = gateway.workspace
    commit(project, {"moved": "line\n" * 50, "gone": "a\n", "becomes-a-link": "a\n", "*": "a\n"})

    def change(copy):
        (copy / "moved").rename(copy / "zz new\nname")
        for name in ("gone", "becomes-a-link"):
            (copy / name).unlink()
        (copy / "becomes-a-link").symlink_to("*")
        (copy / "picture").write_bytes(b"\0\1")
        awkward = {"*": "diff --git a/x b/x\n", "lock": '"é\x01"\n' * 9000, "one-line": "€" * 30_000}
        write(copy, awkward | {f"src/{number}": f"{number}\n" for number in range(300)})

    task = await work.finished(gateway, change)
    found = await pages(gateway, task)
    files = [file for page in found for file in page["files"]]
    assert "".join(file["patch"] for file in files) == git(
        project, "-c", "core.quotePath=false", "diff", f"main...solar/{task['task_id']}"
    )
    assert max(len(diff.msgspec.json.encode(page)) for page in found) < limits.PAGE_BYTES + 2000
    listed = [file for page in await pages(gateway, task, stat=True) for file in page["files"]]
    by_path = {file["path"]: (file["status"], file["insertions"], file["patch"]) for file in listed}
    assert len(listed) == found[0]["size"]["files"] == len({file["path"] for file in files})
    assert [by_path[path] for path in ("zz new\nname", "gone", "picture", "lock")] == [
        *(("renamed", 0, None), ("deleted", 0, None), ("added", None, None), ("added", 9000, None)),
    ]
    assert [file["path"] for file in (await gateway.ok("task.diff", task | {"path": "*"}))["files"]] == ["*"]


async def test_it_shows_only_what_would_land_and_points_out_what_deserves_a_look(gateway, stranger):
    project = gateway.workspace
    commit(project, {"tests/test_a.py": "a"})
    git(project, "config", "core.hooksPath", "tools/hooks")

    def change(copy):
        (copy / "tests/test_a.py").unlink()
        names = (".solar.toml", "web/.Claude/settings.json", ".gitlab-ci.yml", "tools/hooks/pre-commit", "plain.py")
        write(copy, dict.fromkeys(names, "b"))

    task = await work.finished(gateway, change)
    commit(project, {"later": "mine"})
    page = await gateway.ok("task.get", task | {"view": "diff"})
    assert page["notes"] == [
        "Look at the git hooks: tools/hooks/pre-commit.",
        "Look at the CI settings: .gitlab-ci.yml.",
        "Look at the agent or editor settings: web/.Claude/settings.json.",
        "Look at the settings of Solar: .solar.toml.",
        "Look at the deleted tests: tests/test_a.py.",
    ]
    assert (len(page["files"]), await stranger.refusal("task.diff", task)) == (6, "task_not_found")
    assert await gateway.refusal("task.diff", {"task_id": (await gateway.ended())["task_id"]}) == "nothing_to_land"


@pytest.mark.only_on("sqlite")
@pytest.mark.full
async def test_a_huge_file_is_cut_with_a_word_and_hides_no_other(gateway, operator, database):
    commit(gateway.workspace)
    task = await work.finished(gateway, {"a": "x" * 99 + "\n" * 1 + "y\n" * diff.FILE_BYTES, "b": "last\n"})
    files = [file for page in await pages(operator, task) for file in page["files"]]
    assert ("The rest is left out" in files[-2]["patch"], files[-1]["patch"].endswith("+last\n")) == (True, True)
