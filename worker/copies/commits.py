"""Deciding which of an agent's commits go to the user's repository."""

from collections.abc import Callable
from typing import NamedTuple

from shared.git.commands import Git, nul_joined
from worker.copies.agent_refs import AgentRefs


class AgentCommits(NamedTuple):
    # The commit on which the files in the copy are based.
    head: str
    # The commits that are being merged into `head`, if a merge is under way.
    merging: list[str]
    # The tip of the task's own branch, if `head` does not contain it. That happens in the middle of a rebase.
    branch: str | None
    # Every tip that the user's repository lacks, whether it is HEAD, a branch or a stash.
    new: set[str]


async def find(git: Git, refs: AgentRefs, branch: str | None, start: str, known: set[str]) -> AgentCommits:
    """Resolve the agent's refs to commits. A ref that names no commit counts as absent.

    `start` is the commit that the copy began at, and `known` are commits that the user's repository already has.
    """
    unknown_ids = {refs.head or start, *refs.merging, *refs.branches.values(), *refs.stashes} - known
    new = await _only_commits(git, unknown_ids)
    usable = new | known
    claimed_tip = refs.branches.get(branch) if branch else refs.head
    branch_tip = claimed_tip if claimed_tip in usable else start
    head = refs.head if refs.head in usable else branch_tip
    merging = [commit for commit in refs.merging if commit in usable]
    head_contains_branch = await git.contains(head, branch_tip)
    return AgentCommits(head=head, merging=merging, branch=None if head_contains_branch else branch_tip, new=new)


async def _only_commits(git: Git, object_ids: set[str]) -> set[str]:
    if not object_ids:
        return set()
    request = "".join(f"{object_id}\n" for object_id in object_ids)
    reply = await git.text("cat-file", "--batch-check", stdin=request.encode())
    rows = (line.split() for line in reply.splitlines())
    return {row[0] for row in rows if row[1] == "commit"}


async def has_forbidden_files(git: Git, commits: AgentCommits, start: str, is_excluded: Callable[[str], bool]) -> bool:
    """Return whether the agent has committed an excluded file, or a file that should have gone through a filter."""
    touched: list[str] = []
    if commits.new:
        options = ("-z", "--format=", "--name-only", "--no-renames", "-c")
        users_history = (start, "--branches", "--remotes", "--tags")
        logged = await git.names("log", *options, *commits.new, "--not", *users_history, "--")
        touched = [path for path in logged if path]
    if await git.filtered(touched):
        return True
    # The merge of another branch may have brought changes that lie outside the scopes.
    for tip in {commits.head, commits.branch or start} - {start}:
        touched += await git.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", start, tip)
    return any(map(is_excluded, touched))


async def squash(
    git: Git, commits: AgentCommits, start: str, is_excluded: Callable[[str], bool], message: str
) -> AgentCommits:
    """Replace each line of work with one commit on `start`, which leaves out the excluded and the filtered files."""
    tips = {commits.head, commits.branch or commits.head}
    independent = await git.text("merge-base", "--independent", *tips, *commits.new)
    tips.update(independent.split())
    spare_index = git.with_variables(GIT_INDEX_FILE=str(git.git_dir / "squashing"))
    replacements = {}
    for tip in tips:
        entries = await _allowed_changes(git, start, tip, is_excluded)
        await spare_index.run("read-tree", start)
        await spare_index.run("update-index", "-z", "--index-info", stdin=nul_joined(entries))
        if entries:
            tree = await spare_index.text("write-tree")
            replacements[tip] = await git.commit(tree, [start], message)
        else:
            replacements[tip] = start
    branch = replacements[commits.branch] if commits.branch else None
    new = set(replacements.values()) - {start}
    return AgentCommits(head=replacements[commits.head], merging=[], branch=branch, new=new)


async def _allowed_changes(git: Git, start: str, tip: str, is_excluded: Callable[[str], bool]) -> list[str]:
    """Return the changes from `start` to `tip` that may be committed, as input for `git update-index --index-info`."""
    # Git gives two fields for each change: ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS", and then the path.
    fields = await git.names("diff-tree", "-r", "-z", "--no-renames", start, tip)
    changes = {path: details.split() for details, path in zip(fields[::2], fields[1::2], strict=True)}
    not_deleted = [path for path, details in changes.items() if details[-1] != "D"]
    filtered = await git.filtered(not_deleted)
    entries = []
    for path, (_, mode, _, object_id, _) in changes.items():
        if not (path in filtered or is_excluded(path)):
            entries.append(f"{mode} {object_id}\t{path}")
    return entries
