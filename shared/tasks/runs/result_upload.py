"""Storing a run's result.

A long result is sent to a shared database before the run's ending is stored, outside the write lock. Over a slow link,
the upload would otherwise hold the lock for longer than the other machines' leases last. No view shows a result before
its run has ended, so nobody sees a partial one. Chunks are stored in order, so an interrupted upload resumes where it
stopped.
"""

import anyio

from shared.base import text
from shared.base.limits import CHUNK_CHARS, MIB
from shared.store import Store, Tx

# A part of this size takes well under a second at 10 Mbit/s, even if every character takes four bytes.
_CHUNKS_PER_PART = MIB // 8 // CHUNK_CHARS
_PART_TIMEOUT_SECONDS = 15


async def send_ahead(store: Store, run_id: str, result: str) -> None:
    """Upload a long result in parts. Raise TimeoutError if one part times out; the whole upload has no time limit."""
    if not store.is_shared or len(result) <= _CHUNKS_PER_PART * CHUNK_CHARS:
        return
    chunks = text.chunks(result)
    with anyio.fail_after(_PART_TIMEOUT_SECONDS):
        sent = await store.read(_count_stored_chunks, run_id)
    for start in range(sent, len(chunks), _CHUNKS_PER_PART):
        with anyio.fail_after(_PART_TIMEOUT_SECONDS):
            await store.append(_insert_chunks, run_id, start, chunks[start : start + _CHUNKS_PER_PART])


def store_rest(tx: Tx, run_id: str, result: str) -> None:
    """Store whatever was not sent ahead."""
    chunks = text.chunks(result)
    sent = _count_stored_chunks(tx, run_id) if len(chunks) > _CHUNKS_PER_PART else 0
    _insert_chunks(tx, run_id, sent, chunks[sent:])


def _count_stored_chunks(tx: Tx, run_id: str) -> int:
    count: int = tx.value("SELECT COUNT(*) FROM result_chunks WHERE run_id = ?", run_id)
    return count


def _insert_chunks(tx: Tx, run_id: str, start: int, chunks: list[str]) -> None:
    tx.execute_many(
        "INSERT INTO result_chunks (run_id, position, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        ((run_id, position, chunk) for position, chunk in enumerate(chunks, start)),
    )
