"""Landing: bringing one commit of a task's work onto a branch, once or not at all.

A landing holds its repository's lock from start to end, so two of them take turns. It goes through these steps:

1. Read the task and the repository afresh, and check the conditions. The tip must be the one that was shown.
2. Make the combined commit, without moving anything. If it has other files than the tip, run the check on it.
3. Store the exact change as begun, provided that the task is still as it was.
4. Make the change (`checkouts`), or push and open the pull request (`pull_requests`).
5. Store it as landed. In the same transaction the task is archived, and its leftovers are listed for removal.

Only step 4 changes anything of the user's. If the process dies between steps 3 and 5, the record stays begun. The next
holder of the lock calls `settle` for it, which reads from the repository whether the change was made, completes it if
it had started, and otherwise forgets it. That holder is the next landing, a caller who asks after the operation id, or
the worker.
"""

from contextlib import suppress
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from shared.base.errors import Code, Refusal
from shared.git.commands import Git, GitError
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.landing import checkouts, combining, conditions, leftovers, lone_check, records
from shared.landing.combining import Combination
from shared.landing.pull_requests import PullRequester, PushTarget
from shared.landing.records import Landing, LandingMethod, LandingState, RepositoryChange
from shared.landing.work import BranchWork, Lineage, StoredWork, locate
from shared.processes import locks
from shared.store import Store, Tx
from shared.tasks import log_lines, notable_files, rows
from shared.tasks.endings import Verdict

# If the user commits while the check runs, the work is combined and checked again, this many times in all.
_MOST_TRIES = 3


class LandingOrder(Struct, frozen=True, kw_only=True):
    """What a person has agreed to."""

    id: str
    actor: str
    task_id: str
    tip: str
    # The occurrence of a recurring task, if it is not the latest.
    attempt: int | None = None
    # The default is the branch that the task came from.
    onto: str | None = None
    squash: bool = False
    anyway: bool = False
    # This is set for a pull request.
    push_to: PushTarget | None = None


async def land(store: Store, home: Home, order: LandingOrder) -> Landing:
    """Carry out an order. Any refusal but `outcome_unknown` means that nothing was changed."""
    try:
        work = await _locate(store, order)
        async with locks.hold_when_free(home.landing_lock(str(work.git.common_dir))) as lock:
            landing = await _Lander(store, home, order, lock).run(str(work.git.common_dir))
    except GitError as error:
        raise Refusal(Code.LANDING_REFUSED, f"Nothing was changed. {notable_files.listed([str(error)])}") from None
    await leftovers.await_removal(store, home, [landing.task_id, *landing.change.taken_along])
    return landing


async def outcome_of(store: Store, home: Home, landing_id: str) -> Landing | None:
    """Return a landing whose process is gone if it happened, or None if it did not."""
    landing = await store.read_inline(records.get, landing_id)
    if landing is not None and landing.state is LandingState.BEGUN:
        async with locks.hold_when_free(home.landing_lock(landing.change.git_folder)) as lock:
            landing = await store.read_inline(records.get, landing_id)
            if landing is not None and landing.state is LandingState.BEGUN:
                landing = await settle(store, home, landing, lock)
    if landing is not None:
        await leftovers.await_removal(store, home, [landing.task_id, *landing.change.taken_along])
    return landing


async def settle(store: Store, home: Home, landing: Landing, lock: int) -> Landing | None:
    """Find out what became of a begun landing, and record that. The caller holds its repository's lock."""
    change = landing.change
    try:
        git = await Git.discover(change.root)
        if change.method is LandingMethod.PULL_REQUEST:
            log = await store.read_inline(_log_of, home, landing.task_id)
            addresses = await PullRequester(git, change, lock, log).existing()
            if addresses is None:
                raise GitError("`gh pr list` failed.")
            has_happened = bool(addresses)
            change = replace(change, pull_request_url=addresses[0] if addresses else None)
        else:
            has_happened = await checkouts.complete(git, change)
    except GitError as error:
        hint = f"The landing of task {landing.task_id[:8]} was cut short, and Solar cannot yet see it through."
        raise Refusal(Code.OUTCOME_UNKNOWN, f"{hint} Correct this, then ask again: {error}") from None
    if has_happened:
        return await store.write(records.finish, landing, change)
    await store.write(records.abandon, landing.id, Refusal(Code.NOT_LANDED))
    return None


class _Lander:
    """One landing, under its repository's lock."""

    def __init__(self, store: Store, home: Home, order: LandingOrder, lock: int) -> None:
        self._store = store
        self._home = home
        self._order = order
        self._lock = lock

    async def run(self, git_folder: str) -> Landing:
        await self._settle_others(git_folder)
        for _ in range(_MOST_TRIES):
            work = await _locate(self._store, self._order)
            if self._order.push_to is not None:
                return await self._open_pull_request(work, self._order.push_to)
            landing = await self._try_to_land(work)
            if landing is not None:
                return landing
        raise Refusal(Code.LANDING_REFUSED, "What it lands on kept changing, so nothing was changed. Try again.")

    async def _settle_others(self, git_folder: str) -> None:
        for other in await self._store.read_inline(records.still_open):
            if other.state is not LandingState.BEGUN or other.change.git_folder != git_folder:
                continue
            # Another task's pull request has no bearing on this landing.
            if other.change.method is not LandingMethod.PULL_REQUEST or other.task_id == self._order.task_id:
                await settle(self._store, self._home, other, self._lock)

    async def _try_to_land(self, work: BranchWork) -> Landing | None:
        """Land the work, or return None if what it lands on has changed meanwhile."""
        taken_along = await conditions.taken_along(work, anyway=self._order.anyway)
        checkout = await checkouts.holding(work.git, work.onto)
        combined = await self._combine(work, checkout)
        await _require_clear(checkout, combined)
        must_check = combined.is_untried and work.lineage.own.report.check is not None and not self._order.anyway
        if must_check:
            await self._require_passing(work, combined.new)
            checkout = await checkouts.holding(work.git, work.onto)
            if await self._has_moved(work, checkout, combined):
                return None
            await _require_clear(checkout, combined)
        git = checkout or work.git
        change = replace(
            _change_of(work, git, combined),
            changes_files=checkout is not None,
            was_checked_again=must_check,
            taken_along=taken_along,
        )
        if combined.method is LandingMethod.UNCOMMITTED:
            await git.run("update-ref", f"{leftovers.KEPT_REFS}/{work.task.id}-replaced", combined.old)
        with anyio.CancelScope(shield=True):
            begun = await self._begin(change)
            if change.old == change.new or await checkouts.move(git, change, self._lock):
                return await self._finish(begun, change)
            settled = await settle(self._store, self._home, begun, self._lock)
        return settled  # noqa: RET504 (mypy cannot tell that a shield swallows nothing)

    async def _combine(self, work: BranchWork, checkout: Git | None) -> Combination:
        if work.snapshot is None:
            return await combining.onto_branch(work, squash=self._order.squash)
        if checkout is None:
            hint = (
                f"It began from uncommitted edits, so it lands as such. Check {work.onto} out, or name another branch."
            )
            raise Refusal(Code.LANDING_REFUSED, hint)
        return await combining.onto_checkout(work, checkout)

    async def _has_moved(self, work: BranchWork, checkout: Git | None, combined: Combination) -> bool:
        """Return whether the user has changed what the work was combined with."""
        if await work.git.commit_of(f"refs/heads/{work.onto}") != work.onto_tip:
            return True
        if work.snapshot is None:
            return False
        now = await self._combine(work, checkout)
        return await work.git.tree_of(now.old) != await work.git.tree_of(combined.old)

    async def _require_passing(self, work: BranchWork, commit: str) -> None:
        own = work.lineage.own
        assert own.run is not None
        assert own.report.checked_in is not None
        log = self._home.run_log(own.run.id)
        with suppress(OSError), log.open("a") as file:
            file.write(log_lines.step(f"landing: combined with {work.onto}, as {commit[:12]}"))
        answer = await lone_check.run(work.task.spec, commit, own.report.checked_in, log)
        if answer.result is None:
            raise Refusal(Code.LANDING_REFUSED, f"It needs to be checked again, which failed. {answer.problem}")
        if not answer.result.has_passed:
            output = f"`{solar()} task logs {work.task.id[:8]}` ends with its output."
            advice = combining.mending_advice(work, "make the check pass on the result")
            raise Refusal(Code.CHECK_FAILED, f"{answer.result.in_words()} {output} {advice}")

    async def _open_pull_request(self, work: BranchWork, target: PushTarget) -> Landing:
        await conditions.taken_along(work, anyway=self._order.anyway)
        earlier = [landing for landing in work.lineage.own.landings if landing.change.branch == work.branch]
        opened = next((landing for landing in earlier if landing.change.remote_url == target.url), None)
        if opened is not None and opened.tip == work.tip:
            return opened
        combined = Combination(LandingMethod.PULL_REQUEST, work.base, work.tip)
        change = replace(_change_of(work, work.git, combined), onto=target.base, remote_url=target.url)
        log = await self._store.read_inline(_log_of, self._home, work.task.id)
        requester = PullRequester(work.git, change, self._lock, log)
        # To push one commit twice does no harm, so only what follows is recorded first.
        see_log = f"`{solar()} task logs {work.task.id[:8]}` ends with the reason."
        if not await requester.push(target.remote):
            raise Refusal(Code.PULL_REQUEST_FAILED, f"The push failed. {see_log}")
        landing = await self._begin(change)
        address = opened.change.pull_request_url if opened else await requester.create(work.task.title, _body_of(work))
        if address is None:
            # It may have failed because the pull request exists, or after GitHub had made it.
            address = next(iter(await requester.existing() or ()), None)
        if address is None:
            refusal = Refusal(Code.PULL_REQUEST_FAILED, f"The branch was pushed, but `gh` failed. {see_log}")
            await self._store.write(records.abandon, landing.id, refusal)
            raise refusal
        return await self._finish(landing, replace(change, pull_request_url=address))

    async def _begin(self, change: RepositoryChange) -> Landing:
        order = self._order
        try:
            return await self._store.write(records.begin, order.id, order.task_id, order.tip, change, order.actor)
        except Refusal as refusal:
            if refusal.code is Code.OUTCOME_UNKNOWN:
                # Only the record is in doubt. If it is there, it is found to have changed nothing.
                raise Refusal(Code.NOT_LANDED) from None
            raise

    async def _finish(self, landing: Landing, change: RepositoryChange) -> Landing:
        try:
            return await self._store.write(records.finish, landing, change)
        except Refusal:
            raise Refusal(Code.OUTCOME_UNKNOWN, "It has landed, but the store could not record that yet.") from None


async def _locate(store: Store, order: LandingOrder) -> BranchWork:
    lineage = await store.read_inline(lambda tx: Lineage.of(tx, rows.get(tx, order.task_id), order.attempt))
    work = await locate(lineage, order.onto)
    if work.tip != order.tip:
        raise Refusal(Code.TASK_CHANGED, "Its branch has moved since it was shown. Look at it again.")
    conditions.require_landable(work, anyway=order.anyway, is_pull_request=order.push_to is not None)
    return work


async def _require_clear(checkout: Git | None, combined: Combination) -> None:
    if checkout is not None and combined.old != combined.new:
        is_uncommitted = combined.method is LandingMethod.UNCOMMITTED
        await checkouts.require_clear(checkout, combined.old, combined.new, is_uncommitted=is_uncommitted)


def _change_of(work: BranchWork, git: Git, combined: Combination) -> RepositoryChange:
    return RepositoryChange(
        method=combined.method,
        git_folder=str(work.git.common_dir),
        root=str(git.root),
        changes_files=False,
        branch=work.branch,
        onto=work.onto,
        old=combined.old,
        new=combined.new,
        task_version=work.task.row_version,
        keeps_copy=work.lineage.own.report.verdict is Verdict.INCOMPLETE,
    )


def _body_of(work: BranchWork) -> str:
    """The agent's own account is in the commits, so the description has only what Solar found."""
    return f"Solar's verdict on {work.tip}: {work.verdict or 'none'}.\n\nSolar-Task: {work.task.id}"


def _log_of(tx: Tx, home: Home, task_id: str) -> Path:
    run = StoredWork.of(tx, rows.get(tx, task_id)).run
    assert run is not None
    return home.run_log(run.id)
