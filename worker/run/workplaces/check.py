"""The place in which a check runs: a fresh copy of one commit, with none of what the agent left behind."""

from shared.base import concurrency, files
from shared.git.commands import Git
from worker.base.failure import Failure
from worker.copies import dependencies, repository, source_repository, untracked
from worker.copies.copy import Confinement, Copy
from worker.copies.source_repository import SourceRepository
from worker.run.workplaces.base import Workplace


class CheckWorkplace(Workplace):
    # The caller sets this before `prepare`.
    commit = ""

    async def prepare(self, confinement: Confinement) -> None:
        self.scratch.renew()
        git = await Git.discover(self.spec.checkout)
        source = await SourceRepository.read(git)
        copy = Copy(git.root, self.scratch.copies / "0", confinement, is_writable=True)
        self.copies = [copy]
        self.folder = copy.path_in_run(self.spec.folder)
        private = repository.make(copy, source, "", self.commit, None)
        checking_out = repository.check_out(copy, source, private, self.commit)
        checkout, borrowed = await concurrency.both(checking_out, dependencies.find(git))
        await untracked.add(copy, checkout, self.spec, borrowed)
        source_repository.exclude(copy.tree / ".git", copy.excluded)
        folder = copy.tree / copy.relative(self.spec.folder)
        if not files.has_no_link(folder):
            raise Failure("worktree_failed", "In the commit to be checked, the task's folder is a link.")
        folder.mkdir(parents=True, exist_ok=True)
