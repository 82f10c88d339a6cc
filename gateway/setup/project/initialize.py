"""Trying a proposal in the sandbox, on the current commit, and writing the one that works to `.solar.toml`."""

import os
from collections.abc import Callable
from pathlib import Path

import anyio
import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from gateway.operations.tasks import checkout
from gateway.setup.project import proposals
from gateway.setup.project.proposals import Proposal
from shared.base import files
from shared.base.errors import Code, Refusal
from shared.landing import lone_check
from shared.tasks import repository_settings
from shared.tasks.endings import CheckEnding, CheckSurroundings
from shared.tasks.repository_settings import SETTINGS_FILE
from shared.tasks.spec import RepositorySettings, Spec


class Initialized(Struct, kw_only=True):
    path: str
    setup: str | None
    check: str
    hosts: tuple[str, ...]
    # How the trial ended. It is None for a dry run.
    trial: CheckEnding | None
    is_written: bool
    notes: list[str]


async def initialize(
    folder: str, given: RepositorySettings, announce: Callable[[Proposal], None], *, dry_run: bool
) -> Initialized:
    """Settings that are `given`, or are in the file already, stay. Only the others are proposed."""
    git = await checkout.find_repository(folder, Refusal(Code.NO_REPOSITORY))
    commit = await git.commit_of("HEAD")
    if commit is None:
        raise Refusal(Code.TRIAL_FAILED, "The repository has no commit to try it on. Commit your files first.")
    stored = await repository_settings.read(git)
    detected = await anyio.to_thread.run_sync(proposals.for_project, git.root)
    check = given.check or stored.check or (detected.check if detected else None)
    if check is None:
        raise Refusal(Code.NO_CHECK_FOUND)
    # A file that has a check and no setup is taken to mean that none is wanted.
    is_setup_open = not (given.setup or stored.setup or stored.check)
    chosen = Proposal(check, given.setup or stored.setup, given.hosts or stored.hosts)
    proposal = chosen
    if detected and is_setup_open:
        proposal = replace(chosen, setup=detected.setup, hosts=chosen.hosts or detected.hosts)
    path = git.root / SETTINGS_FILE
    if dry_run:
        return _outcome(path, proposal, None, [], is_written=False)

    notes: list[str] = []

    async def try_out(proposal: Proposal) -> CheckEnding:
        announce(proposal)
        settings = replace(stored, setup=proposal.setup, check=proposal.check, hosts=proposal.hosts)
        spec = Spec(
            "claude", str(git.root), "normal", lone_check.MOST_SECONDS, worktree=True, repository_settings=settings
        )
        answer = await lone_check.run(spec, commit, CheckSurroundings(True, os.environ.get("PATH", os.defpath)), None)
        if answer.result is None:
            raise Refusal(Code.TRIAL_FAILED, answer.problem)
        if answer.refused_hosts:
            all_hosts = ",".join([*proposal.hosts, *answer.refused_hosts])
            notes.append(f"It was refused {', '.join(answer.refused_hosts)}. To allow that, add --hosts {all_hosts}")
        return answer.result

    trial = await try_out(proposal)
    if trial.setup_failed and proposal.setup != chosen.setup:
        without_setup = await try_out(chosen)
        if not without_setup.could_not_start:
            notes.append(
                f"The setup `{proposal.setup}` failed, so it is left out. The check uses the dependencies that you "
                "have installed, and a change to them ends unchecked."
            )
            proposal = chosen
            trial = without_setup
    if trial.setup_failed or trial.could_not_start:
        return _outcome(path, proposal, trial, notes, is_written=False)
    if not trial.has_passed:
        notes.append("The check fails on the current commit. Until it is mended, every task is asked to mend it.")
    await anyio.to_thread.run_sync(_write, path, proposal)
    return _outcome(path, proposal, trial, notes, is_written=True)


def _outcome(
    path: Path, proposal: Proposal, trial: CheckEnding | None, notes: list[str], *, is_written: bool
) -> Initialized:
    return Initialized(
        path=str(path),
        setup=proposal.setup,
        check=proposal.check,
        hosts=proposal.hosts,
        trial=trial,
        is_written=is_written,
        notes=notes,
    )


def _write(path: Path, proposal: Proposal) -> None:
    """Set the values in the file, keeping its comments and its other settings."""
    if not path.exists():
        path.touch()
    document = tomlkit.parse(path.read_bytes().decode("utf-8-sig"))
    for key, value in (("setup", proposal.setup), ("check", proposal.check), ("hosts", list(proposal.hosts))):
        if value and document.get(key) != value:
            document[key] = value
    files.replace(path.resolve(), tomlkit.dumps(document).encode(), like=path.stat())
