"""What a search reads: each task's `search_text`, and the table `task_words`.

A task's `search_text` is its id and then the tokens of its title, with a space after each. A token is a run of ASCII
letters and digits, or any other single character. So `LIKE '% fix%'` finds a word by its beginning, whatever
punctuation comes before it, and text in a script without spaces is found by any part.

`task_words` lists the tasks by each such run. It only saves reading every task.
Migration 7 repeats these rules in SQL, for the tasks that were there before it.
"""

import re
from collections.abc import Iterable

from shared.base.clock import Instant
from shared.store import Filter, Tx
from shared.tasks.model import Task

_WORD = re.compile(r"[a-z0-9]+")
_TOKEN = re.compile(r"[a-z0-9]+|[^ ]")
# This character sorts after every letter and digit.
_AFTER_ANY_WORD = "{"


def tokenize(text: str) -> str:
    """Return the text's tokens, without case and with a space between each two."""
    return " ".join(_TOKEN.findall(text.casefold()))


def search_text(task_id: str, title: str) -> str:
    return f"{task_id} {tokenize(title)} "


def update(tx: Tx, before: Task | None, task: Task) -> None:
    """Bring `task_words` up to date with a task that is new or has changed."""
    if before is not None:
        if before.search_text == task.search_text:
            return
        tx.execute_many("DELETE FROM task_words WHERE word = ? AND created_at = ? AND task_id = ?", _entries(before))
    insert = "INSERT INTO task_words (word, created_at, task_id) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute_many(insert, _entries(task))


def _entries(task: Task) -> list[tuple[str, Instant, str]]:
    """The time is in the key so that new tasks with a common word go to one page of the table, and not all over it."""
    _, _, tokens = task.search_text.partition(" ")
    return [(word, task.created_at, task.id) for word in set(_WORD.findall(tokens))]


def may_be_whole(tx: Tx, term: str) -> bool:
    """Return False if it is certain that no title has this term as a whole word."""
    return all(tx.value("SELECT 1 FROM task_words WHERE word = ? LIMIT 1", word) for word in _WORD.findall(term))


def candidates(tx: Tx, terms: Iterable[str], limit: int) -> tuple[str, ...] | None:
    """Return some ids, among which is that of every task that matches one of the terms.

    Return None if there would be more than `limit`, or if a term has nothing that the table lists.
    """
    task_ids: list[str] = []
    for term in terms:
        word = _WORD.search(term)
        if word is None:
            return None
        by_word = Filter().add("word >= ? AND word < ?", word[0], word[0] + _AFTER_ANY_WORD)
        by_id = Filter().add_prefix("id", word[0])
        query = f"SELECT task_id FROM task_words {by_word} UNION ALL SELECT id FROM tasks {by_id} LIMIT ?"
        task_ids += [task_id for (task_id,) in tx.rows(query, *by_word.parameters, *by_id.parameters, limit + 1)]
        if len(task_ids) > limit:
            return None
    return tuple(task_ids)
