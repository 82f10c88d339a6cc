"""The journal of operation ids, which gives each id at most one effect and remembers its answer.

A caller whose reply was lost cannot know whether its call took effect. It sends the call again with the same operation
id, and gets the stored answer instead of a second effect. An entry is keyed by the id and a scope, which is a workspace
or a ledger project. It holds a digest of the call, so an id that is reused for a different call is refused.

A call reaches its answer in one of three ways:

- An effect in the database is written in the same transaction as its entry (`record`), so both happen or neither does.
- A call that needs consent first ties its id to an approval (`reserve`). Several ids can wait for one approval. When
  the approval has had its effect, they all get the same answer (`settle`). If it is denied, they are free again
  (`release`).
- An effect outside the database, such as a message or a process, cannot share a transaction. Its entry is committed
  first, with an owner and a deadline (`begin_effect`), and the outcome is added afterwards (`end_effect`). If the owner
  dies in between, the outcome stays unknown, and the effect is not started again.

Entries need not be kept for ever, because an operation id is a UUIDv7 and contains its creation time. An id with no
entry is accepted only while it is younger than `OPERATION_ID_LIFE`, and an entry lasts at least that long. So an
acceptable id with no entry has had no effect.
"""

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
    # The digest is None when a caller asks about an id without repeating the arguments.
    call_digest: str | None


class JournalEntry(Record, frozen=True):
    scope: str
    operation_id: str
    operation: str
    call_digest: str
    recorded_at: Instant
    expires_at: Instant
    approval_id: str | None
    # The answer. It is None while the call waits for approval, or while an outside effect has not succeeded.
    data_json: str | None
    # The remaining fields are set only for an effect outside the database.
    owner: str | None
    deadline_at: Instant | None
    refusal_code: str | None
    refusal_hint: str | None


_ENTRIES = Table("journal", JournalEntry, key=("scope", "operation_id"))

# This matches an id's own entry, and the entries of all ids that share its approval.
_SAME_EFFECT = "(scope = ? AND operation_id = ?) OR approval_id = ?"


def look_up(tx: Tx, journal_key: JournalKey, now: Instant) -> JournalEntry | None:
    """Return the entry for this id, or None if the id is unused. Refuse an id that cannot serve this call."""
    entry = _ENTRIES.first(
        tx, "WHERE scope = ? AND operation_id = ? AND expires_at > ?", journal_key.scope, journal_key.operation_id, now
    )
    if entry is None:
        # An entry is kept for as long as its id is accepted, so an id that passes these checks was never used.
        age = now - ids.minted_at(journal_key.operation_id)
        if age >= limits.OPERATION_ID_LIFE:
            raise Refusal(Code.OPERATION_EXPIRED)
        if age < -limits.OPERATION_ID_SKEW:
            raise Refusal(Code.OPERATION_IN_FUTURE)
    elif entry.operation != journal_key.operation or journal_key.call_digest not in (None, entry.call_digest):
        raise Refusal(Code.OPERATION_CONFLICT)
    return entry


def scope_of(tx: Tx, operation_id: str, visibility: Visibility, now: Instant) -> str:
    """Return the workspace under which to look this id up.

    That is the caller's own workspace, unless the id was used only from another folder of the same repository.
    """
    scopes = visibility.workspaces(tx)
    if len(scopes) == 1:
        return visibility.workspace
    where = Filter().add_any("scope", scopes).add("operation_id = ? AND expires_at > ?", operation_id, now)
    scope = tx.value(f"SELECT scope FROM journal {where} ORDER BY scope <> ?", *where.parameters, visibility.workspace)
    return str(scope or visibility.workspace)


def call_digest(operation: str, arguments: object, scope: str) -> str:
    return ids.digest((operation, arguments, scope))


def record(tx: Tx, journal_key: JournalKey, data_json: str, now: Instant) -> None:
    """Store the answer of a call whose effect is made in this transaction."""
    _put(tx, journal_key, now, expires_at=_id_expiry(journal_key), data_json=data_json)


def reserve(tx: Tx, journal_key: JournalKey, approval_id: str, now: Instant) -> None:
    """Keep an id for a call that waits for an approval, for as long as the approval could still be spent."""
    expires_at = now + limits.PENDING_APPROVAL_LIFE + limits.GRANTED_APPROVAL_LIFE
    _put(tx, journal_key, now, expires_at=expires_at, approval_id=approval_id)


def settle(tx: Tx, approval_id: str, data_json: str, now: Instant) -> None:
    """Store the result of an approval's one effect as the answer to every id that waited for that approval."""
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
    """Record that an effect outside the database is starting. After this, no id for that effect starts it again."""
    if approval_id is None:
        _put(tx, journal_key, now, expires_at=_id_expiry(journal_key), owner=owner)
    tx.execute(
        f"UPDATE journal SET owner = ?, deadline_at = ? WHERE {_SAME_EFFECT}",
        owner,
        deadline_at,
        journal_key.scope,
        journal_key.operation_id,
        approval_id,
    )


def end_effect(tx: Tx, journal_key: JournalKey, approval_id: str | None, outcome: str | Refusal, now: Instant) -> None:
    """Record how an effect outside the database ended: with its answer as JSON, or with a refusal."""
    data_json = refusal_code = refusal_hint = None
    if isinstance(outcome, str):
        data_json = outcome
    else:
        refusal_code = outcome.code.name
        refusal_hint = outcome.hint
    tx.execute(
        f"UPDATE journal SET data_json = ?, refusal_code = ?, refusal_hint = ?, recorded_at = ? WHERE {_SAME_EFFECT}",
        data_json,
        refusal_code,
        refusal_hint,
        now,
        journal_key.scope,
        journal_key.operation_id,
        approval_id,
    )


def settle_lost_effect(tx: Tx, owner: str, data_json: str, now: Instant) -> str:
    """Store the result of an effect whose end was lost, unless another caller just has, and return the stored one."""
    changes = "data_json = ?, refusal_code = NULL, refusal_hint = NULL, recorded_at = ?"
    tx.execute(f"UPDATE journal SET {changes} WHERE owner = ? AND data_json IS NULL", data_json, now, owner)
    return str(tx.value("SELECT data_json FROM journal WHERE owner = ? LIMIT 1", owner) or data_json)


def release(tx: Tx, approval_id: str) -> None:
    """Free the ids that waited for an approval which has been denied."""
    tx.execute("DELETE FROM journal WHERE approval_id = ? AND data_json IS NULL", approval_id)


def recent(
    tx: Tx, *, scopes: tuple[str, ...], operation: str | None, before: str | None, limit: int, now: Instant
) -> list[JournalEntry]:
    where = Filter().add_any("scope", scopes).add("expires_at > ?", now)
    where.add("operation = ?", operation).add("operation_id < ?", before)
    return _ENTRIES.all(tx, f"{where} ORDER BY operation_id DESC LIMIT ?", *where.parameters, limit)


def _id_expiry(journal_key: JournalKey) -> Instant:
    return ids.minted_at(journal_key.operation_id) + limits.OPERATION_ID_LIFE


def _put(
    tx: Tx,
    journal_key: JournalKey,
    now: Instant,
    *,
    expires_at: Instant,
    approval_id: str | None = None,
    data_json: str | None = None,
    owner: str | None = None,
) -> None:
    """Insert an entry, or overwrite one that has neither an answer nor an outside effect that has begun."""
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
