"""The journal of operation ids, which gives each id at most one effect and remembers its answer."""

from msgspec import Struct

from shared.base import ids, limits
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.records.workspaces import Visibility
from shared.store import Filter, Record, Table, Tx


class JournalKey(Struct, frozen=True):
    """An operation id, and the call that it stands for."""

    scope: str
    operation_id: str
    operation: str
    # None when a caller asks after an id without repeating the arguments.
    call_digest: str | None


class JournalEntry(Record, frozen=True):
    scope: str
    operation_id: str
    operation: str
    call_digest: str
    recorded_at: Instant
    expires_at: Instant
    approval_id: str | None
    # None while the call waits for its approval, or its effect is outside the database and has not succeeded.
    data_json: str | None
    owner: str | None
    deadline_at: Instant | None
    refusal_code: str | None
    refusal_hint: str | None


_ENTRIES = Table("journal", JournalEntry, key=("scope", "operation_id"))


_SAME_EFFECT = "(scope = ? AND operation_id = ?) OR approval_id = ?"


def look_up(tx: Tx, journal_key: JournalKey, now: Instant) -> JournalEntry | None:
    """What is recorded under this id, or None if it is free for use."""
    entry = _ENTRIES.first(
        tx, "WHERE scope = ? AND operation_id = ? AND expires_at > ?", journal_key.scope, journal_key.operation_id, now
    )
    if entry is None:
        # An entry is kept for as long as its id is accepted, so an id that is accepted here was never used.
        age = now - ids.minted_at(journal_key.operation_id)
        if age >= limits.OPERATION_ID_LIFE:
            raise Refusal(Code.OPERATION_EXPIRED)
        if age < -limits.OPERATION_ID_SKEW:
            raise Refusal(Code.OPERATION_IN_FUTURE)
    elif entry.operation != journal_key.operation or journal_key.call_digest not in (None, entry.call_digest):
        raise Refusal(Code.OPERATION_CONFLICT)
    return entry


def scope_of(tx: Tx, operation_id: str, visibility: Visibility, now: Instant) -> str:
    """The caller's own workspace, unless the id was used from another folder of its repository and not from there."""
    scopes = visibility.workspaces(tx)
    if len(scopes) == 1:
        return visibility.workspace
    where = Filter().add_any("scope", scopes).add("operation_id = ? AND expires_at > ?", operation_id, now)
    found = tx.value(f"SELECT scope FROM journal {where} ORDER BY scope <> ?", *where.parameters, visibility.workspace)
    return str(found or visibility.workspace)


def call_digest(operation: str, arguments: object, scope: str) -> str:
    return ids.digest((operation, arguments, scope))


def record(tx: Tx, journal_key: JournalKey, data_json: str, now: Instant) -> None:
    _put(tx, journal_key, now, ids.minted_at(journal_key.operation_id) + limits.OPERATION_ID_LIFE, None, data_json)


def reserve(tx: Tx, journal_key: JournalKey, approval_id: str, now: Instant) -> None:
    """Keep an id for a call that waits for an approval, for as long as the approval could still be spent."""
    _put(tx, journal_key, now, now + limits.PENDING_APPROVAL_LIFE + limits.GRANTED_APPROVAL_LIFE, approval_id, None)


def settle(tx: Tx, approval_id: str, data_json: str, now: Instant) -> None:
    """An approval has had its one effect: that is the answer to every id that waited for it."""
    tx.execute(
        "UPDATE journal SET data_json = ?, recorded_at = ?, expires_at = ? WHERE approval_id = ? AND data_json IS NULL",
        data_json,
        now,
        now + limits.OPERATION_ID_LIFE + limits.OPERATION_ID_SKEW,
        approval_id,
    )


def begin_effect(
    tx: Tx, journal_key: JournalKey, approval_id: str | None, owner: str, deadline_at: Instant, now: Instant
) -> None:
    """From here on the effect may have happened, so no id that stands for it ever starts it again."""
    if approval_id is None:
        _put(
            tx, journal_key, now, ids.minted_at(journal_key.operation_id) + limits.OPERATION_ID_LIFE, None, None, owner
        )
    tx.execute(
        f"UPDATE journal SET owner = ?, deadline_at = ? WHERE {_SAME_EFFECT}",
        *(owner, deadline_at, journal_key.scope, journal_key.operation_id, approval_id),
    )


def end_effect(tx: Tx, journal_key: JournalKey, approval_id: str | None, outcome: str | Refusal, now: Instant) -> None:
    ending = (outcome, None, None) if isinstance(outcome, str) else (None, outcome.code.name, outcome.hint)
    tx.execute(
        f"UPDATE journal SET data_json = ?, refusal_code = ?, refusal_hint = ?, recorded_at = ? WHERE {_SAME_EFFECT}",
        *(*ending, now, journal_key.scope, journal_key.operation_id, approval_id),
    )


def release(tx: Tx, approval_id: str) -> None:
    """An approval was denied: the ids that waited for it are unused again."""
    tx.execute("DELETE FROM journal WHERE approval_id = ? AND data_json IS NULL", approval_id)


def recent(
    tx: Tx, *, scopes: tuple[str, ...], operation: str | None, before: str | None, limit: int, now: Instant
) -> list[JournalEntry]:
    where = Filter().add_any("scope", scopes).add("expires_at > ?", now)
    where.add("operation = ?", operation).add("operation_id < ?", before)
    return _ENTRIES.all(tx, f"{where} ORDER BY operation_id DESC LIMIT ?", *where.parameters, limit)


def _put(
    tx: Tx,
    journal_key: JournalKey,
    now: Instant,
    expires_at: Instant,
    approval_id: str | None,
    data_json: str | None,
    owner: str | None = None,
) -> None:
    tx.execute(
        """
        INSERT INTO journal
            (scope, operation_id, operation, call_digest, recorded_at, expires_at, approval_id, data_json, owner)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (scope, operation_id) DO UPDATE SET
            operation = excluded.operation, call_digest = excluded.call_digest, recorded_at = excluded.recorded_at,
            expires_at = excluded.expires_at, approval_id = excluded.approval_id, data_json = excluded.data_json
        WHERE journal.data_json IS NULL AND journal.owner IS NULL
        """,
        journal_key.scope,
        journal_key.operation_id,
        journal_key.operation,
        journal_key.call_digest,
        now,
        expires_at,
        approval_id,
        data_json,
        owner,
    )
