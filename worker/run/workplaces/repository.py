"""A review of a private copy of one commit. For a recurring review, that is the tip of its branch."""

import json
from pathlib import Path

from msgspec.structs import replace

from shared.base import concurrency, files, text
from shared.base.limits import KIB
from shared.git import snapshots
from shared.git.commands import PLAIN_DIFF, Git
from shared.tasks.runs import covered_commits
from shared.tasks.spec import Review
from worker.base.failure import Failure
from worker.copies import dependencies, repository, source_repository
from worker.copies.copy import Confinement, Copy
from worker.copies.source_repository import SourceRepository
from worker.run.workplaces import new_commits
from worker.run.workplaces.base import Workplace

_DIFF_FILE = ".solar-review.diff"
_DIFF_BYTES_IN_PROMPT = 64 * KIB
_OMISSIONS_LISTED = 30
_PATCHES = ("log", "--no-walk=unsorted", "--stdin", "--cc", "--format=medium", "--no-show-signature", *PLAIN_DIFF[1:])


class RepositoryReview(Workplace):
    async def prepare(self, confinement: Confinement) -> None:
        review = self.spec.review
        assert review is not None
        git = self.with_snapshot(await Git.discover(self.spec.folder))
        picked: tuple[str, ...] = ()
        if self.spec.recurrence:
            reviewed_tips = await self.store.read(covered_commits.newest_first, self.task)
            tip, base, picked = await new_commits.find(git, review, reviewed_tips)
            review = replace(review, commit=tip, base=base)
        assert review.commit is not None
        self.start_commit = review.commit
        self.review_base = review.base
        if await git.commit_of(review.commit) is None:
            raise Failure("review_input_invalid", "The repository no longer has the commit. Ask for a new review.")
        source = await SourceRepository.read(git)
        copy = Copy(git.root, self.scratch.copies / "0", confinement, is_writable=bool(self.setup_command))
        # A stranger's link could lead a reader that has no sandbox to any file.
        copy.git_settings["core.symlinks"] = "false"
        self.copies = [copy]
        self.folder = str(copy.place)
        private = repository.make(copy, source, "", review.commit, None)
        checking_out = repository.check_out(copy, source, private, review.commit)
        checkout, borrowed = await concurrency.both(checking_out, dependencies.find(git))

        omissions = [f"{path} (submodule)" for path in checkout.empty]
        if review.snapshot:
            # A snapshot's commit message ends with a list of the files that it could not store.
            commit_text = await git.text("cat-file", "commit", review.commit)
            _, _, unstored = commit_text.partition(f"\n\n{snapshots.HEADING}")
            omissions += json.loads(unstored or "[]")
        for path in borrowed:
            await dependencies.borrow(copy, path)
        await self._describe(review, picked, source, omissions)

    def add_file(self, name: str) -> Path:
        """Make room for a file of Solar's own at the top of the copy, and return its path."""
        tree = self.copies[0].tree
        files.remove_tree(tree / name)
        source_repository.exclude(tree / ".git", [name])
        return tree / name

    async def _describe(
        self, review: Review, picked: tuple[str, ...], source: SourceRepository, omissions: list[str]
    ) -> None:
        """Tell the agent what it reviews. With `picked`, that is those commits' changes and not one diff."""
        assert review.commit is not None
        about_the_diff = []
        self.heading.append(f"Reviewed commit: {review.commit}")
        if review.snapshot_of is not None:
            self.heading.append(f"It is a snapshot of uncommitted work on {review.snapshot_of}.")
        if picked or review.base:
            diff = self.add_file(_DIFF_FILE)
            if review.base:
                self.heading.append(f"Compared with: {review.base}")
                await source.git.run(*PLAIN_DIFF, f"--output={diff}", review.base, review.commit, "--")
            else:
                self.heading.append(f"The branch was rewritten. Commits that had not been reviewed: {len(picked):,}")
                await source.git.run(*_PATCHES, f"--output={diff}", stdin="\n".join(picked).encode())
            if diff.stat().st_size == 0:
                self.heading.append("The diff is empty.")
            about_the_diff.append(f"The change under review is in {_DIFF_FILE}.")
            if diff.stat().st_size <= _DIFF_BYTES_IN_PROMPT:
                about_the_diff.append(f"<diff>\n{diff.read_text('utf-8', 'replace')}</diff>")
        head = await source.commit_named(None)
        has_moved = head != (review.snapshot_of or review.commit)
        self.heading.append(f"HEAD is elsewhere, at {head}." if has_moved else "HEAD has not moved since.")
        if omissions:
            listed = text.storable(", ".join(text.truncate_list(omissions, _OMISSIONS_LISTED)))
            self.heading.append(f"Left out or made inert: {text.on_one_line(listed)}")
        introduction = "The current folder is a read-only copy of one commit, in which a link is a text file."
        self.context.append("\n".join([introduction, *self.heading]))
        self.add_review_rules()
        self.context += about_the_diff
