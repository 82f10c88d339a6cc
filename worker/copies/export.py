"""One pass over all the repositories of a worktree task's copy, which gives their new commits branches."""

from contextlib import ExitStack
from pathlib import Path

from shared.base import files, paths
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies import repository
from worker.copies.branches import Branches
from worker.copies.extraction import Extracted, Extraction
from worker.copies.manifest import Folders, Manifest
from worker.copies.repository import Checkout
from worker.copies.source_repository import SourceRepository


class WorkExport:
    def __init__(self, record: Manifest, folders: Folders, scratch: Scratch, message: str, nested: list[str]) -> None:
        """`nested` are the folders of the copy that have a `.git`."""
        self._record = record
        self._folders = folders
        self._scratch = scratch
        self._message = message
        self._nested = set(nested) - {checkout.path for checkout in record.checkout.with_submodules()}
        self._extractions: list[Extraction] = []
        self._stack = ExitStack()
        # A line for each branch but the task's own.
        self.side_branches: list[str] = []

    async def run(self, source: SourceRepository) -> tuple[Extracted, str | None]:
        """Also returns the branch that has the work, if there is any."""
        with self._stack:
            result = await self._repository(self._record.checkout, source)
        for extraction in self._extractions:
            extraction.replace_git_dir()
        return result

    async def _repository(self, checkout: Checkout, source: SourceRepository) -> tuple[Extracted, str | None]:
        """A submodule goes first, since the commit around it names its commit."""
        tips, inner = {}, []
        for submodule in checkout.submodules:
            folder = self._folders.tree / submodule.path
            if not (folder.is_dir() and files.has_no_link(folder)):
                continue
            if (its_lender := await repository.source_at(Path(self._record.root, submodule.path))) is None:
                raise Failure("worktree_failed", f"The submodule {submodule.path} is gone from your checkout.")
            extracted, branch = await self._repository(submodule, its_lender)
            inner.append(extracted)
            if extracted.tip != submodule.commit:
                tips[paths.relative(submodule.path, checkout.path)] = extracted.tip
            if branch is not None:
                self.side_branches.append(f"{branch}, in the submodule {submodule.path}")
        nested = sorted(paths.within(self._nested, checkout.path))
        self._nested = {path for path in self._nested if not paths.is_under(path, [checkout.path])}

        extraction = Extraction(self._record, self._folders, self._scratch, checkout, source)
        self._extractions.append(extraction)
        extracted = await extraction.run(self._message, tips, nested, self._stack)
        for other in inner:
            extracted.stranded += other.stranded
            extracted.refused += other.refused
            extracted.ignored += other.ignored
            extracted.was_squashed |= other.was_squashed
        return extracted, await self._give_branches(checkout, source, extracted)

    async def _give_branches(self, checkout: Checkout, source: SourceRepository, extracted: Extracted) -> str | None:
        record, tip = self._record, extracted.tip
        branches = Branches(source, record.task_id)
        for commit in extracted.others:
            self.side_branches.append(await branches.keep(record.branch, commit))
        if not (checkout.path or record.is_taken_out):
            is_idle = tip in record.given and record.old_tip is None
            return None if is_idle else await branches.put(record.branch, record.old_tip, tip)
        if tip == checkout.commit or await source.git.is_on_a_branch(tip):
            return None
        # What the user has edited by hand since the run does not move the task's branch.
        if record.is_taken_out:
            return await branches.keep(record.branch, tip)
        return await branches.put(record.branch, checkout.commit, tip)
