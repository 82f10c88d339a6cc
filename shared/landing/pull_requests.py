"""Pushing a task's branch, and opening a pull request for it with `gh`.

These commands get the user's whole environment, because they need their logins. No hook runs.
"""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct

from shared.base.errors import Code, Refusal
from shared.git.commands import Git
from shared.landing.records import RepositoryChange
from shared.landing.work import BranchWork
from shared.tasks import log_lines

_COMMAND_SECONDS = 600
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")
_PULL_REQUEST_URL = re.compile(r"^https?://\S+$", re.MULTILINE)


class PushTarget(Struct, frozen=True):
    remote: str
    # The remote's address for pushes, without any login that it holds.
    url: str
    # The remote's branch into which the pull request asks to merge.
    base: str


class _PullRequest(Struct):
    url: str


async def find_target(work: BranchWork) -> PushTarget:
    git = work.git
    if shutil.which("gh") is None:
        raise Refusal(Code.PULL_REQUEST_FAILED, "It takes GitHub's command `gh`, which is not on the PATH.")
    remotes = (await git.text("remote")).split()
    base = work.onto
    candidates = [
        git.config.get(key) for key in (f"branch.{base}.pushremote", "remote.pushdefault", f"branch.{base}.remote")
    ]
    prefix, _, rest = base.partition("/")
    if base not in work.heads and prefix in remotes:
        base = rest
        candidates.insert(0, prefix)
    elif base not in work.heads:
        raise Refusal(Code.LANDING_REFUSED, "onto (--onto): the branch into which the pull request is to be merged.")
    candidates.append(remotes[0] if len(remotes) == 1 else "origin")
    remote = next((name for name in candidates if name in remotes), None)
    if remote is None:
        raise Refusal(Code.PULL_REQUEST_FAILED, "The repository has no remote to push to.")
    urls = await git.text("remote", "get-url", "--push", "--all", "--", remote)
    if "\n" in urls:
        raise Refusal(Code.PULL_REQUEST_FAILED, f"The remote {remote} has several addresses. Push the branch yourself.")
    return PushTarget(remote, _LOGIN_IN_URL.sub("", urls), base)


class PullRequester:
    """Runs the commands for one pull request. What they say of a failure goes to `log`."""

    def __init__(self, git: Git, change: RepositoryChange, lock: int, log: Path) -> None:
        self._git = git
        self._change = change
        self._lock = lock
        self._log = log

    async def push(self, remote: str) -> bool:
        """Push exactly the commit that was shown, and return whether that succeeded."""
        change = self._change
        # It is a hook that would otherwise send the content of files in Git LFS.
        if self._git.has_lfs and await self._run("git", "lfs", "push", remote, change.new) is None:
            return False
        options = ("--no-verify", "--no-follow-tags", "--recurse-submodules=no")
        return (
            await self._run("git", "push", *options, "--", remote, f"{change.new}:refs/heads/{change.branch}")
            is not None
        )

    async def create(self, title: str, body: str) -> str | None:
        """Open the pull request and return its address, or None if `gh` failed."""
        change = self._change
        options = ("--base", change.onto, "--title", title, "--body", body)
        printed = await self._run("gh", "pr", "create", *self._naming_the_branch(), *options)
        if printed is None:
            return None
        addresses: list[str] = _PULL_REQUEST_URL.findall(printed)
        return addresses[-1] if addresses else ""

    async def existing(self) -> list[str] | None:
        """Return the addresses of the branch's pull requests, or None if that cannot be found out."""
        printed = await self._run("gh", "pr", "list", *self._naming_the_branch(), "--state", "all", "--json", "url")
        with suppress(msgspec.DecodeError):
            return [found.url for found in msgspec.json.decode(printed or "", type=list[_PullRequest])]
        return None

    def _naming_the_branch(self) -> tuple[str, ...]:
        return "--repo", self._change.remote_url or "", "--head", self._change.branch

    async def _run(self, *command: str) -> str | None:
        """Return a command's output, or None if it failed. It keeps the landing lock even if this process dies."""
        settings = {name: value for name, value in self._git.environment.items() if name.startswith("GIT_CONFIG_")}
        no_prompts = {"GIT_TERMINAL_PROMPT": "0", "GH_PROMPT_DISABLED": "1"}
        try:
            with anyio.fail_after(_COMMAND_SECONDS):
                done = await anyio.run_process(
                    command,
                    cwd=self._git.root,
                    env=os.environ | settings | no_prompts,
                    stdin=subprocess.DEVNULL,
                    check=False,
                    pass_fds=(self._lock,),
                )
            if done.returncode == 0:
                return done.stdout.decode(errors="replace")
            complaint = done.stderr.decode(errors="replace")
        except OSError as error:
            complaint = str(error) or f"It did not end within {_COMMAND_SECONDS} s."
        entry = log_lines.step(" ".join(command[:3])) + log_lines.command_output(
            _LOGIN_IN_URL.sub("", complaint), "failed"
        )
        with suppress(OSError), self._log.open("a") as log:
            log.write(entry)
        return None
