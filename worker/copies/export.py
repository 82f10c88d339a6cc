"""Exporting the work in a worktree task's copy, and in each of its submodules, to branches in the user's checkout."""

from contextlib import ExitStack
from pathlib import Path

from shared.base import files, paths
from worker.base.failure import Failure
from worker.base.scratch import Scratch
from worker.copies import repository
from worker.copies.branches import Branches
from worker.copies.extraction import Extracted, Extraction
from worker.copies.manifest import Manifest, WorktreeFolders
from worker.copies.repository import Checkout
from worker.copies.secret_guard import SecretGuard
from worker.copies.source_repository import SourceRepository


class WorkExport:
    def __init__(
        self,
        manifest: Manifest,
        folders: WorktreeFolders,
        scratch: Scratch,
        message: str,
        nested: list[str],
        secrets: SecretGuard,
    ) -> None:
        """`nested` lists every folder of the copy that has a `.git`."""
        self._manifest = manifest
        self._folders = folders
        self._scratch = scratch
        self._message = message
        self._secrets = secrets
        self._nested = set(nested) - {checkout.path for checkout in manifest.checkout.with_submodules()}
        self._extractions: list[Extraction] = []
        self._stack = ExitStack()
        # A line of the summary for each branch that got work, other than the task's own.
        self.side_branches: list[str] = []

    async def run(self, source: SourceRepository) -> tuple[Extracted, str | None]:
        """Export the work. Return what was extracted, and the branch that has the work if there is any."""
        with self._stack:
            result = await self._export_repository(self._manifest.checkout, source)
        for extraction in self._extractions:
            extraction.replace_git_dir()
        return result

    async def _export_repository(self, checkout: Checkout, source: SourceRepository) -> tuple[Extracted, str | None]:
        """Export one repository. Its submodules go first, because its own commit must name their new commits."""
        submodule_tips = {}
        submodule_results = []
        for submodule in checkout.submodules:
            folder = self._folders.tree / submodule.path
            if not (folder.is_dir() and files.has_no_link(folder)):
                continue
            submodule_source = await repository.source_at(Path(self._manifest.root, submodule.path))
            if submodule_source is None:
                raise Failure("worktree_failed", f"The submodule {submodule.path} is gone from your checkout.")
            extracted, branch = await self._export_repository(submodule, submodule_source)
            submodule_results.append(extracted)
            if extracted.tip != submodule.commit:
                submodule_tips[paths.relative(submodule.path, checkout.path)] = extracted.tip
            if branch is not None:
                self.side_branches.append(f"{branch}, in the submodule {submodule.path}")
        nested = sorted(paths.relative_descendants(self._nested, checkout.path))
        self._nested = {path for path in self._nested if not paths.is_under(path, [checkout.path])}

        extraction = Extraction(self._manifest, self._folders, self._scratch, checkout, source, self._secrets)
        self._extractions.append(extraction)
        extracted = await extraction.run(self._message, submodule_tips, nested, self._stack)
        for result in submodule_results:
            extracted.stranded += result.stranded
            extracted.refused += result.refused
            extracted.ignored += result.ignored
            extracted.was_squashed |= result.was_squashed
        return extracted, await self._update_branches(checkout, source, extracted)

    async def _update_branches(self, checkout: Checkout, source: SourceRepository, extracted: Extracted) -> str | None:
        """Put the extracted commits on branches. Return the branch of the tip, or None if the tip needs none."""
        manifest = self._manifest
        tip = extracted.tip
        branches = Branches(source, manifest.task_id)
        for commit in extracted.others:
            self.side_branches.append(await branches.add_side_branch(manifest.branch, commit))
        is_submodule = bool(checkout.path)
        if not (is_submodule or manifest.is_taken_out):
            has_no_work = tip in manifest.given and manifest.old_tip is None
            if has_no_work:
                return None
            return await branches.move(manifest.branch, manifest.old_tip, tip)
        if tip == checkout.commit or await source.git.is_on_a_branch(tip):
            return None
        # Edits that the user has made in the copy since the run do not move the task's branch.
        if manifest.is_taken_out:
            return await branches.add_side_branch(manifest.branch, tip)
        return await branches.move(manifest.branch, checkout.commit, tip)
