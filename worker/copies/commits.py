"""Deciding which of an agent's commits go to the user's repository."""

from collections.abc import Callable
from typing import NamedTuple

from shared.git.commands import Git, joined
from worker.copies.agent_refs import AgentRefs


class Commits(NamedTuple):
    # What the files in the copy lie on, and the other side of a merge that is under way there.
    head: str
    merging: list[str]
    # The task's own branch, if HEAD has left it behind, as in the middle of a rebase.
    branch: str | None
    # Every tip that the user's repository lacks: HEAD, branches and stashes.
    new: set[str]


async def find(git: Git, refs: AgentRefs, branch: str | None, start: str, known: set[str]) -> Commits:
    """A ref that names no commit counts as absent. `known` are those that the user's repository has."""
    new = {refs.head or start, *refs.merging, *refs.branches.values(), *refs.stashes} - known
    if new:
        listed = await git.text("cat-file", "--batch-check", stdin="".join(f"{commit}\n" for commit in new).encode())
        new = {line.split()[0] for line in listed.splitlines() if line.split()[1] == "commit"}
    usable = new | known
    own = refs.branches.get(branch) if branch else refs.head
    own = own if own in usable else start
    head = refs.head if refs.head in usable else own
    merging = [commit for commit in refs.merging if commit in usable]
    return Commits(head, merging, None if await git.contains(head, own) else own, new)


async def hold_what_is_unfit(git: Git, commits: Commits, start: str, is_excluded: Callable[[str], bool]) -> bool:
    """Whether the agent has committed what is excluded, or a file that should have gone through a filter."""
    touched: list[str] = []
    if commits.new:
        options = ("-z", "--format=", "--name-only", "--no-renames", "-c")
        users = (start, "--branches", "--remotes", "--tags")
        touched = [path for path in await git.names("log", *options, *commits.new, "--not", *users, "--") if path]
    if await git.filtered(touched):
        return True
    # The merge of another branch may have brought changes that lie outside the scopes.
    for tip in {commits.head, commits.branch or start} - {start}:
        touched += await git.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", start, tip)
    return any(map(is_excluded, touched))


async def squashed(git: Git, commits: Commits, start: str, is_excluded: Callable[[str], bool], message: str) -> Commits:
    """Replace each line of work by one commit on `start`, which has all of it but what is unfit."""
    tips = {commits.head, commits.branch or commits.head}
    tips.update((await git.text("merge-base", "--independent", *tips, *commits.new)).split())
    scratch = git.with_variables(GIT_INDEX_FILE=str(git.git_dir / "squashing"))
    replacements = {}
    for tip in tips:
        fields = await git.names("diff-tree", "-r", "-z", "--no-renames", start, tip)
        changes = dict(zip(fields[1::2], (facts.split() for facts in fields[::2]), strict=True))
        filtered = await git.filtered([path for path, (*_, status) in changes.items() if status != "D"])
        entries = [
            f"{mode} {object_id}\t{path}"
            for path, (_, mode, _, object_id, _) in changes.items()
            if not (path in filtered or is_excluded(path))
        ]
        await scratch.run("read-tree", start)
        await scratch.run("update-index", "-z", "--index-info", stdin=joined(entries))
        replacements[tip] = await git.commit(await scratch.text("write-tree"), [start], message) if entries else start
    branch = replacements[commits.branch] if commits.branch else None
    return Commits(replacements[commits.head], [], branch, set(replacements.values()) - {start})
