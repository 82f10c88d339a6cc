"""A worktree task's copy after it has been made: taking its work out, and removing it.

The copy outlives its run, until the task runs again or is archived. Beside it lies a record of how it was made.
Whoever finds a copy takes its work out before doing anything else with it, so a crash or an edit by hand loses nothing.
"""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio
from msgspec import Struct

from shared import files, paths, text
from shared.git import PLAIN_DIFF, Git, GitError
from shared.home import Home
from shared.tasks.endings import Changes
from shared.tasks.model import Task
from worker.copies import dependencies, extraction, records, repository, wording
from worker.copies.branches import Branches
from worker.copies.extraction import Extracted, Extraction, Terms
from worker.copies.lender import Lender
from worker.copies.repository import Checkout
from worker.failure import Failure
from worker.scratch import Scratch


class Record(Struct, kw_only=True):
    run_id: str | None = None
    # The top of the user's checkout. The other paths are relative to it.
    root: str
    checkout: Checkout
    is_sandboxed: bool
    branch: str
    # Where the user's repository had that branch, if it had it.
    old_tip: str | None = None
    # The commit at which the work leaves the history that it started from.
    base: str
    from_ref: str | None = None
    # Commits that are no work of this task's, and so get no branch of its.
    given: list[str] = []
    excluded: list[str] = []
    # What `.worktreeinclude` added, and the scopes that narrow what is committed, if any do.
    included: list[str] = []
    scopes: list[str] = []
    # Each borrowed folder, and where the run's writes to it are.
    borrowed: dict[str, str] = {}
    began_ns: int = 0
    # The files in which its dependencies' work conflicted.
    conflicts: list[str] = []
    # Set once the run's work is out. Whatever changes after that is the user's.
    changes: Changes | None = None

    def objection(self, path: str) -> str | None:
        if path in self.included:
            return "named in .worktreeinclude"
        return "outside the scopes" if self.scopes and not paths.is_under(path, self.scopes) else None


class Worktree:
    def __init__(self, task: Task, home: Home, scratch: Scratch) -> None:
        self.tree = home.worktrees / task.id
        self.state = home.worktrees / f"{task.id}.state"
        self.layers = self.state / "layers"
        self._record_file = self.state / "record.json"
        self._task = task
        self._scratch = scratch

    @property
    def pin(self) -> str:
        """The ref that keeps the start from being pruned while the copy borrows it."""
        return f"refs/solar/start/{self._task.id}"

    def save_indexes(self, checkout: Checkout) -> None:
        for one in checkout.with_submodules():
            shutil.copy2(self.tree / one.path / ".git/index", extraction.saved_index(self.state, one))

    def save(self, record: Record) -> None:
        records.write(self._record_file, record)

    def record(self) -> Record | None:
        return records.read(self._record_file, Record) if self.tree.is_dir() else None

    async def untracked(self, record: Record, lender: Lender) -> list[str]:
        """The paths that git neither tracks nor ignores, which before the agent begins are the output of `setup`."""
        await anyio.to_thread.run_sync(self._make_readable, record)
        return await Extraction(self._terms(record, ""), record.checkout, lender, None).untracked()

    async def take_out(self, record: Record, message: str) -> tuple[Changes, list[str]]:
        """Put the work on its branch. Also returns a line for each change that no commit can carry."""
        self._scratch.make()
        nested = await anyio.to_thread.run_sync(self._make_readable, record)
        lender = await Lender.of(await Git.around(record.root))
        with ExitStack() as stack:
            taking = _Taking(record, self._terms(record, message), nested, stack)
            extracted, branch = await taking.repository(record.checkout, lender)
        for finished in taking.extractions:
            finished.replace_git_dir()
        changed = await anyio.to_thread.run_sync(self._drop_unchanged_dependencies, record)
        summary = await self._summary(lender.git, record.base, extracted, taking.side_branches, changed)
        changes = Changes(branch, str(self.tree), record.base, extracted.tip, summary, record.from_ref)
        record.changes = record.changes or changes
        self.save(record)
        await lender.git.find("update-ref", "-d", self.pin)
        return changes, extracted.stranded

    async def retire(self, git: Git) -> None:
        """Remove the copy, if there is one, having first put on some branch whatever it alone holds."""
        if self.tree.exists() and not self.state.exists():
            await self._adopt(git)
        if record := self.record():
            _, stranded = await self.take_out(record, self._task.title)
            if stranded:
                heading = f"{self.tree} holds what Solar cannot commit. Save that, then remove the folder:"
                raise Failure("worktree_failed", wording.section(heading, stranded))
        elif self.state.exists():
            await git.find("update-ref", "-d", self.pin)
        self.discard()

    def discard(self) -> None:
        for folder in (self.tree, self.state):
            if folder.exists():
                self._scratch.discard(folder)

    def _terms(self, record: Record, message: str) -> Terms:
        return Terms(
            task_id=self._task.id,
            tree=self.tree,
            state=self.state,
            scratch=self._scratch,
            is_sandboxed=record.is_sandboxed,
            message=message,
            excluded=record.excluded,
            objection=record.objection if record.included or record.scopes else None,
        )

    async def _adopt(self, git: Git) -> None:
        """Version 0.1.0 made a worktree of the user's own repository. Give it a record, and have git forget it."""
        admin = git.common_dir / "worktrees" / self._task.id
        theirs = git.with_variables(GIT_DIR=str(admin))
        head = await theirs.text("rev-parse", "HEAD")
        branches = Branches(await Lender.of(git), self._task.id)
        listed = await git.names("ls-tree", "-r", "-d", "-z", head)
        checkout = Checkout(
            "", head, empty=[entry.partition("\t")[2] for entry in listed if entry.startswith("160000")]
        )
        record = Record(
            root=str(git.root),
            checkout=checkout,
            is_sandboxed=self._task.sandboxed,
            branch=branches.latest,
            old_tip=head,
            base=head,
            given=[head],
        )
        # It let go of the branch when its run ended.
        if await theirs.find("symbolic-ref", "--quiet", "HEAD") is None:
            record.changes = Changes(branches.latest, str(self.tree), head, head, "")
            await git.run("update-ref", self.pin, head)
        draft = self._scratch.root / "adopted"
        draft.mkdir(parents=True)
        # With no index, it was never checked out.
        if (admin / "index").exists():
            shutil.copy2(admin / "index", extraction.saved_index(draft, checkout))
            records.write(draft / self._record_file.name, record)
        draft.rename(self.state)
        await anyio.to_thread.run_sync(files.remove_tree, admin)

    def _make_readable(self, record: Record) -> list[str]:
        """Remove pipes, on which git would wait for ever. Returns each folder that has a `.git`. It blocks."""
        repositories = []
        for path, entry in files.open_up(self.tree, lambda path: path not in record.borrowed):
            if entry.name == ".git" and "/.git/" not in f"/{path}":
                repositories.append(path.rpartition("/")[0])
            elif not (entry.is_symlink() or entry.is_dir() or entry.is_file()):
                with suppress(OSError):
                    os.unlink(entry)  # noqa: PTH108
        return repositories

    def _drop_unchanged_dependencies(self, record: Record) -> list[str]:
        """They can be large. Returns a line for each that is kept. It blocks."""
        kept = []
        for path, holder in record.borrowed.items():
            if not (files.has_no_link(Path(holder)) and Path(holder).is_dir()):
                continue
            if dependencies.changed_since(Path(holder), record.began_ns):
                kept.append(f"{path} (in {holder})")
            else:
                self._scratch.discard(Path(holder))
        record.borrowed = {}
        return kept

    async def _summary(
        self, git: Git, base: str, extracted: Extracted, side_branches: list[str], changed_dependencies: list[str]
    ) -> str:
        stat_options = ("--stat=100", f"--stat-count={wording.MOST_LISTED}")
        until = "until the task runs again or is archived"
        sections = [""]
        if extracted.tip != base:
            try:
                sections[0] = await git.text(*PLAIN_DIFF, *stat_options, base, extracted.tip, "--")
            except GitError:
                sections[0] = "The work is committed, but git could not list its files."
        if extracted.was_squashed:
            sections.append("The agent's own commits held what must not be committed, so its work is one commit.")
        sections += [
            wording.section("More of its work is on other branches:", side_branches),
            wording.section(f"Not committed, and only in {self.tree}:", extracted.stranded),
            wording.section(f"Left out, and only in {self.tree} {until}:", extracted.refused),
            wording.section(f"It changed borrowed dependencies, which are kept {until}:", changed_dependencies),
            wording.section(f"Ignored by git, and only in {self.tree} {until}:", extracted.ignored),
        ]
        return text.visible("\n".join(filter(None, sections))) or "No changes."


class _Taking:
    """One pass over a copy's repositories. A submodule goes first, since the commit around it names its commit."""

    def __init__(self, record: Record, terms: Terms, nested: list[str], stack: ExitStack) -> None:
        self._record = record
        self._terms = terms
        self._stack = stack
        self._nested = set(nested) - {checkout.path for checkout in record.checkout.with_submodules()}
        self.extractions: list[Extraction] = []
        self.side_branches: list[str] = []

    async def repository(self, checkout: Checkout, lender: Lender) -> tuple[Extracted, str | None]:
        """Also returns the branch that has the work, if there is any."""
        record, is_top = self._record, not checkout.path
        tips, inner = {}, []
        for submodule in checkout.submodules:
            folder = self._terms.tree / submodule.path
            if not (folder.is_dir() and files.has_no_link(folder)):
                continue
            if (its_lender := await repository.lender_at(Path(record.root, submodule.path))) is None:
                raise Failure("worktree_failed", f"The submodule {submodule.path} is gone from your checkout.")
            extracted, branch = await self.repository(submodule, its_lender)
            inner.append(extracted)
            if extracted.tip != submodule.commit:
                tips[paths.relative(submodule.path, checkout.path)] = extracted.tip
            if branch is not None:
                self.side_branches.append(f"{branch}, in the submodule {submodule.path}")
        nested = {path for path in self._nested if paths.is_under(path, [checkout.path])}
        self._nested -= nested

        own_branch = record.branch if is_top and record.changes is None else None
        self.extractions.append(step := Extraction(self._terms, checkout, lender, own_branch))
        extracted = await step.run(tips, sorted(paths.relative(path, checkout.path) for path in nested), self._stack)
        for other in inner:
            extracted.stranded += other.stranded
            extracted.refused += other.refused
            extracted.ignored += other.ignored
        return extracted, await self._name_commits(checkout, lender, extracted)

    async def _name_commits(self, checkout: Checkout, lender: Lender, extracted: Extracted) -> str | None:
        record, tip = self._record, extracted.tip
        branches = Branches(lender, self._terms.task_id)
        for commit in extracted.others:
            self.side_branches.append(await branches.keep(record.branch, commit))
        if checkout.path or record.changes is not None:
            if tip == checkout.commit or await lender.git.text("for-each-ref", "--count=1", "--contains", tip):
                return None
            if record.changes is not None:
                return await branches.keep(record.branch, tip)
            return await branches.put(record.branch, checkout.commit, tip)
        if tip in record.given and record.old_tip is None:
            return None
        return await branches.put(record.branch, record.old_tip, tip)
