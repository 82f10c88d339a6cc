"""A review of a private copy of one commit: plain files, with no `.git`, no link and nothing executable."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import anyio

from shared import paths, text
from shared.git import PLAIN_DIFF, SNAPSHOT_HEADING, Git
from shared.limits import KIB, REVIEW_BYTES, REVIEW_FILES, REVIEW_SIZE
from worker.failure import Failure
from worker.run.stages.base import Stage

_DIFF_FILE = ".solar-review.diff"
_DIFF_BYTES_IN_PROMPT = 64 * KIB
_OMISSIONS_LISTED = 30

_SUBMODULE, _LINK = "160000", "120000"
_NOT_HIDDEN = [f":(exclude,glob,icase)**/{name}{inside}" for name in paths.HIDDEN_NAMES for inside in ("", "/**")]


class _Blob(NamedTuple):
    path: str
    object_id: str
    size: int


class RepositoryReview(Stage):
    async def prepare(self) -> None:
        review = self.spec.review
        assert review is not None
        assert review.commit is not None
        git = await Git.around(self.spec.folder)
        if review.snapshot:
            git = git.with_objects_in(_renewed(self.home.snapshot(review.snapshot)))
        if await git.commit_of(review.commit) is None:
            raise Failure("review_input_invalid", "The repository no longer has the commit. Ask for a new review.")
        blobs, omissions = _select(await git.run("ls-tree", "-r", "-l", "-z", "--full-tree", review.commit))
        if self.spec.provider == "gemini":
            omissions += _rename_orders(blobs)
        if len(blobs) > REVIEW_FILES or sum(blob.size for blob in blobs) > REVIEW_BYTES:
            raise Failure("review_input_too_large", f"The commit has more than {REVIEW_SIZE}. Use `ask` on its folder.")
        self.scratch.make()
        self.scratch.copy.mkdir()
        self.folder = str(self.scratch.copy)
        omissions += await anyio.to_thread.run_sync(_copy, git, blobs, self.scratch.copy)
        if review.snapshot:
            stored = await git.text("cat-file", "commit", review.commit)
            _, _, unstored = stored.partition(f"\n\n{SNAPSHOT_HEADING}")
            omissions = list(dict.fromkeys([*json.loads(unstored or "[]"), *omissions]))
        diff = self.scratch.copy / _DIFF_FILE

        self.heading.append(f"Reviewed commit: {review.commit}")
        if review.snapshot_of is not None:
            self.heading.append(f"It is a snapshot of uncommitted work on {review.snapshot_of}.")
        if review.base is not None:
            self.heading.append(f"Compared with: {review.base}")
            await git.run(*PLAIN_DIFF, f"--output={diff}", review.base, review.commit, "--", ".", *_NOT_HIDDEN)
            changed = await git.names(
                *PLAIN_DIFF, "--name-only", "--no-renames", "-z", review.base, review.commit, "--"
            )
            if unseen := [text.storable(path) for path in changed if paths.hidden_part(path)]:
                self.heading.append(f"Changed, but hidden and so not reviewed: {_listed(unseen)}")
            elif not changed:
                self.heading.append("The diff is empty.")
        head = await git.commit_of("HEAD")
        self.heading.append(
            "HEAD has not moved since."
            if head == (review.snapshot_of or review.commit)
            else f"HEAD is elsewhere, at {head}."
        )
        if omissions:
            self.heading.append(f"Left out or made inert: {_listed(omissions)}")
        self.context.append(
            "The current folder is a read-only copy of one commit, with no git history.\n" + "\n".join(self.heading)
        )
        self.state_rules()
        if review.base is not None:
            self.context.append(f"The change under review is in {_DIFF_FILE}.")
            if diff.stat().st_size <= _DIFF_BYTES_IN_PROMPT:
                self.context.append(f"<diff>\n{diff.read_text('utf-8', 'replace')}</diff>")


def _listed(names: list[str]) -> str:
    return ", ".join(text.first_of(names, _OMISSIONS_LISTED))


def _renewed(snapshot: Path) -> Path:
    """It is kept for as long after its last use as that run's log."""
    try:
        os.utime(snapshot)
    except FileNotFoundError:
        message = "Its snapshot of uncommitted work is no longer in SOLAR_HOME. Ask for a new review."
        raise Failure("review_input_invalid", message) from None
    return snapshot


def _select(listing: bytes) -> tuple[list[_Blob], list[str]]:
    blobs: list[_Blob] = []
    omissions: dict[str, None] = {}
    for entry in listing.split(b"\0")[:-1]:
        facts, _, name = entry.partition(b"\t")
        mode, _, object_id, size = facts.decode().split()
        parts = name.decode(errors="replace").split("/")
        # Git itself would never make the last three, but a commit from elsewhere can hold them.
        barred = (
            n for n, part in enumerate(parts, 1) if paths.is_hidden_name(part) or part.lower() in (".git", "..", "")
        )
        if depth := next(barred, None):
            omissions["/".join(parts[:depth])] = None
            continue
        if mode in (_SUBMODULE, _LINK):
            omissions[f"{'/'.join(parts)} ({'submodule' if mode == _SUBMODULE else 'link, as text'})"] = None
        if mode != _SUBMODULE:
            if not size.isdigit():
                raise Failure(
                    "review_input_invalid", "The repository is a partial clone that lacks some of the commit's files."
                )
            blobs.append(_Blob(os.fsdecode(name), object_id, int(size)))
    return blobs, list(omissions)


def _rename_orders(blobs: list[_Blob]) -> list[str]:
    """Gemini obeys a GEMINI.md in any folder that it reads from, and no setting stops that. Returns those renamed."""
    renamed = []
    for position, blob in enumerate(blobs):
        if blob.path.rpartition("/")[2].lower() == "gemini.md":
            blobs[position] = blob._replace(path=f"{blob.path}.txt")
            renamed.append(f"{text.storable(blob.path)} (renamed to end in .txt)")
    return renamed


def _copy(git: Git, blobs: list[_Blob], folder: Path) -> list[str]:
    """Write the blobs as they are stored. Returns the names that this file system cannot tell from others."""
    clashes = []
    with tempfile.TemporaryFile() as wanted:
        wanted.write("".join(f"{blob.object_id}\n" for blob in blobs).encode())
        wanted.seek(0)
        command = ["git", "cat-file", "--batch", "--buffer"]
        with subprocess.Popen(
            command, stdin=wanted, stdout=subprocess.PIPE, cwd=git.root, env=git.environment
        ) as reader:
            assert reader.stdout is not None
            for blob in blobs:
                header, content = reader.stdout.readline(), reader.stdout.read(blob.size + 1)
                if not header.startswith(f"{blob.object_id} blob".encode()) or len(content) <= blob.size:
                    raise Failure("git_failed", "git could not read all of the commit.")
                try:
                    (target := folder / blob.path).parent.mkdir(parents=True, exist_ok=True)
                    with target.open("xb") as file:
                        file.write(memoryview(content)[:-1])
                except (FileExistsError, NotADirectoryError):
                    clashes.append(f"{os.fsencode(blob.path).decode(errors='replace')} (name clash)")
    return clashes
