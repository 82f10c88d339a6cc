"""Storing a run's result. A long one goes to a shared database ahead of its run's ending, outside the write lock.

Over a slow link it would otherwise hold the lock for longer than the other machines' leases last. No view shows a
result before its run has ended, and chunks are stored in order, so an upload that broke off goes on where it stopped.
"""

import anyio

from shared.base import text
from shared.base.limits import CHUNK_CHARS, MIB
from shared.store import Store, Tx

# A part of this size takes well under a second at 10 Mbit/s, even in a script with four bytes to a character.
_CHUNKS_PER_PART = MIB // 8 // CHUNK_CHARS
_PART_TIMEOUT_SECONDS = 15


async def send_ahead(store: Store, run_id: str, result: str) -> None:
    """It raises TimeoutError if the database stops answering, however long the whole may take."""
    if not store.is_shared or len(result) <= _CHUNKS_PER_PART * CHUNK_CHARS:
        return
    chunks = text.chunks(result)
    with anyio.fail_after(_PART_TIMEOUT_SECONDS):
        sent = await store.read(_count, run_id)
    for start in range(sent, len(chunks), _CHUNKS_PER_PART):
        with anyio.fail_after(_PART_TIMEOUT_SECONDS):
            await store.append(_insert, run_id, start, chunks[start : start + _CHUNKS_PER_PART])


def store_rest(tx: Tx, run_id: str, result: str) -> None:
    """Store whatever was not sent ahead."""
    chunks = text.chunks(result)
    sent = _count(tx, run_id) if len(chunks) > _CHUNKS_PER_PART else 0
    _insert(tx, run_id, sent, chunks[sent:])


def _count(tx: Tx, run_id: str) -> int:
    count: int = tx.value("SELECT COUNT(*) FROM result_chunks WHERE run_id = ?", run_id)
    return count


def _insert(tx: Tx, run_id: str, start: int, chunks: list[str]) -> None:
    tx.execute_many(
        "INSERT INTO result_chunks (run_id, position, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        ((run_id, position, chunk) for position, chunk in enumerate(chunks, start)),
    )
