"""A real repository for a history's code changes, and invariant 7 as it is judged from there.

The check passes unless a commit has a broken file, or two heavy ones. So two changes can pass alone and fail together.
"""

import itertools
import json
import subprocess
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from shared.landing import leftovers, lone_check
from shared.processes import locks
from shared.tasks.endings import BranchChanges, CheckEnding
from tests.simulation.invariants import require
from tests.support.repositories import commit, git

CHECK = "the pinned check"


class Repository:
    def __init__(self, world, folder):
        self._world, self._folder = world, Path(folder)
        self._main = commit(self._folder, {".gitignore": "solar\n", ".solar.toml": f'check = "{CHECK}"'})
        self._files = itertools.count()
        self._passed = set()
        self._branch_tips = set()
        self._landed = set()

    def patches(self):
        """No process runs a check or removes a branch, and waiting for a lock takes turns like everything else."""

        async def check_before_landing(spec, commit, surroundings, log):
            return lone_check.CheckAnswer(await self.check(spec.check_command(sandboxed=True), commit))

        async def leave_branches(store, home, task_ids):
            await self._world.turns.wait()

        @asynccontextmanager
        async def hold_in_turn(path):
            while locks.is_held(path):
                await self._world.turns.wait()
            with locks.hold(path) as descriptor:
                yield descriptor

        stack = ExitStack()
        stack.enter_context(patch.object(lone_check, "run", check_before_landing))
        stack.enter_context(patch.object(leftovers, "await_removal", leave_branches))
        stack.enter_context(patch.object(locks, "hold_when_free", hold_in_turn))
        return stack

    def add_commit(self, task_id):
        """Do an agent's turn: remove any broken file from the task's branch, and add one file."""
        branch = f"solar/{task_id}"
        parent = self._tip(branch) or self._tip("main")
        name = f"{self._world.chance.choice(['light', 'heavy', 'heavy', 'broken'])}/{next(self._files)}"
        stream = f"commit refs/heads/{branch}\ncommitter A <a@example.invalid> 0 +0000\ndata 0\nfrom {parent}\n"
        stream += f"D broken\nM 644 inline {name}\ndata 0\n"
        subprocess.run(["git", "fast-import", "--quiet"], input=stream.encode(), cwd=self._folder, check=True)
        self._branch_tips.add(tip := self._tip(branch))
        base = git(self._folder, "merge-base", "main", tip).strip()
        return BranchChanges(branch, "", base, tip, "", "main")

    async def check(self, command, commit):
        await self._world.turns.wait()
        passes = self._passes(commit)
        if passes:
            self._passed.add((command, commit))
        return CheckEnding(command, 0 if passes else 1, "", commit)

    def on_reply(self, request, envelope):
        if request.operation == "task.land" and envelope.ok:
            landed = json.loads(bytes(envelope.data))["landed_commit"]
            require(landed in git(self._folder, "rev-list", "main"), 7, "a landing was answered that did not happen")

    def judge(self, invariants):
        verdicts = "SELECT report_json ->> '$.worktree.commit' FROM runs WHERE report_json ->> 'verdict' = 'passed'"
        for (passed,) in invariants.sql(verdicts):
            require((CHECK, passed) in self._passed, 7, "a commit that was never checked has passed")
        twice = invariants.sql("SELECT tip FROM landings GROUP BY tip HAVING COUNT(*) > 1")
        require(not twice, 7, "one commit has two landings")
        main = self._tip("main")
        if main == self._main:
            return
        _, *parents = git(self._folder, "rev-list", "--parents", "--max-count=1", main).split()
        tip = main if main in self._branch_tips else parents[-1]
        require(tip in invariants.consented, 7, "what landed is not what a person was shown")
        require(tip not in self._landed, 7, "a commit landed twice")
        require((CHECK, main) in self._passed, 7, "what landed was not checked")
        require(invariants.sql("SELECT 1 FROM landings WHERE tip = ?", tip), 7, "a landing is not on record")
        require(git(self._folder, "status", "--porcelain") == "", 7, "the checkout does not match its branch")
        self._landed.add(tip)
        self._main = main
        self._world.note("main", "moved" if main == tip else "merged")

    def _passes(self, commit):
        kinds = [name.partition("/")[0] for name in git(self._folder, "ls-tree", "-r", "--name-only", commit).split()]
        return "broken" not in kinds and kinds.count("heavy") < 2

    def _tip(self, branch):
        ref = self._folder / ".git/refs/heads" / branch
        return ref.read_text().strip() if ref.exists() else None
