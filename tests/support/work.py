"""Finished worktree tasks for the in-process gateway, whose commits are made by hand."""

import shutil

from shared.git import diffs
from shared.git.commands import Git
from shared.tasks.endings import BranchChanges, Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.repositories import git, write


async def finished(gateway, change, verdict=Verdict.UNCHECKED, **fields):
    """`change` is the files to write, or a function that is given the task's folder."""
    project = gateway.workspace
    task, claim = await gateway.active(worktree=True, **fields)
    branch, copy = f"solar/{task['task_id']}", project.with_name("copy")
    base = git(project, "rev-parse", "HEAD").strip()
    git(project, "worktree", "add", "-b", branch, str(copy))
    change(copy) if callable(change) else write(copy, change)
    git(copy, "add", "--all", "--force")
    git(copy, "commit", "--allow-empty", "-m", "The work")
    tip = git(copy, "rev-parse", "HEAD").strip()
    shutil.rmtree(copy)
    git(project, "worktree", "prune")
    size = await diffs.size(Git.at(project), base, tip)
    report = RunReport(worktree=BranchChanges(branch, str(copy), base, tip, "", "main", size), verdict=verdict)
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, report, "Done."))
    return {"task_id": task["task_id"]}
