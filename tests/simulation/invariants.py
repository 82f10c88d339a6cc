"""The first five invariants, judged from another connection and from what the actors saw, by rules of their own."""

import json
import math
from collections import Counter

from shared.base import ids, limits
from shared.base.clock import DAY

LIMIT_USD = 20

_LEGAL = {
    None: {"draft", "queued"},
    "draft": {"draft", "planned", "queued", "archived"},
    "planned": {"draft", "queued", "archived"},
    "queued": {"queued", "draft", "active", "cancelled", "archived"},
    "active": {"active", "queued", "completed", "error", "cancelled"},
    "error": {"error", "draft", "queued", "archived"},
    "completed": {"queued", "archived"},
    "cancelled": {"queued", "archived"},
    "archived": set(),
}
_LIMIT_CODES = ("operation_failed", "operation_deadline", "result_size_limit")


class Broken(AssertionError):
    def __init__(self, invariant, words):
        super().__init__(f"Invariant {invariant}: {words}")
        self.invariant = invariant


def require(condition, invariant, words):
    if not condition:
        raise Broken(invariant, words)


class Invariants:
    def __init__(self, connection, clock):
        self.sql = lambda statement, *parameters: connection.execute(statement, parameters).fetchall()
        self._clock = clock
        # Each text to be run or sent is unique, so it names the content that a person said yes to.
        self.consented = set()
        # After a run with an unknown outcome, its task needs new consent to its last text. Its rivals do not.
        self._needs_new_consent = {}
        self._tasks, self._holds, self._answers, self.effects = {}, set(), {}, []
        self.runs, self._events_seen, self._version = {}, 0, None
        self._commits_at_shut_out, self._texts = {}, {}

    def on_consent(self, texts):
        self.consented.update(texts)
        self._needs_new_consent = {task: text for task, text in self._needs_new_consent.items() if text not in texts}

    def on_reply(self, request, envelope):
        operation_id, code = request.operation_id, envelope.error and envelope.error.code
        require(code not in _LIMIT_CODES and len(envelope.data) <= limits.PAGE_BYTES, 5, f"{request.operation}: {code}")
        if operation_id is None:
            return
        require(envelope.recovery.operation_id == operation_id, 5, "a reply lost its operation id")
        if envelope.ok:
            is_stored = self.sql("SELECT 1 FROM journal WHERE operation_id = ? AND data_json IS NOT NULL", operation_id)
            # The clock may have jumped, and the entry have been pruned, while the answer was on its way.
            is_stored = is_stored or self._clock() - ids.minted_at(operation_id) > limits.OPERATION_ID_LIFE
            require(is_stored, 2, f"{request.operation} was answered before it was durable")
            data = json.loads(bytes(envelope.data))
            require(self._answers.setdefault(operation_id, data) == data, 2, "one id had two answers")
            if expected := request.arguments.get("expected_row_version"):
                # A yes commits by itself, for a digest. Its reply shows the task as it is afterwards, perhaps claimed.
                most = {"task.archive": 2, "task.authorize_run": math.inf}.get(request.operation, 1)
                require(0 < data["row_version"] - expected <= most, 3, f"{request.operation} changed an unseen version")

    def shut_out(self, store):
        """The format has changed, so the processes that use this store have lost the authority to write."""
        self._commits_at_shut_out[store] = store.commits

    def check(self):
        for store, commits in self._commits_at_shut_out.items():
            require(store.commits == commits, 1, "a process wrote to a store whose format shuts it out")
        require(self.consented.issuperset(self.effects), 1, "a proposal was written with no consent")
        require(len(set(self.effects)) == len(self.effects), 2, "a proposal was written twice")
        if self._version == (version := self.sql("PRAGMA data_version")):
            return
        self._version = version
        self._check_runs()
        self._check_tasks()
        self._check_money()
        # A call's title or tag is its operation id. Rivals have their parent's title.
        created = "tasks WHERE parent_id IS NULL"
        for table, column in ((created, "title"), ("holds", "subject_json"), ("spend_events", "call_id")):
            twice = self.sql(f"SELECT {column} FROM {table} GROUP BY {column} HAVING COUNT(*) > 1")
            require(not twice, 4 if table == "spend_events" else 2, f"{table} has {twice} twice")

    def _check_runs(self):
        """A run's process is let go as soon as it is on record."""
        claimed = self.sql(
            """SELECT runs.id, task_id, pid, outcome, instructions, COALESCE(spec_json ->> 'replies', '[]'),
                      COALESCE(spec_json ->> 'budget_usd', 0)
               FROM runs JOIN tasks ON tasks.id = task_id ORDER BY runs.rowid"""
        )
        for run_id, task_id, pid, outcome, instructions, replies, budget_usd in claimed:
            # A reply can change a task during its run, so what the run was given is noted when it is claimed.
            texts = self._texts.setdefault(run_id, [instructions, *json.loads(replies)])
            if pid is None:
                continue
            if run_id not in self.runs:
                is_harmless = instructions.startswith("question") and budget_usd <= 5
                has_consent = self.consented.issuperset(texts) and self._needs_new_consent.get(task_id) not in texts
                require(is_harmless or has_consent, 1, f"{texts} ran with no consent")
            elif outcome == "unknown" != self.runs[run_id]:
                self._needs_new_consent[task_id] = texts[-1]
            self.runs[run_id] = outcome

    def _check_tasks(self):
        events = self.sql(
            "SELECT task_id, row_version, from_status, to_status FROM task_events WHERE rowid > ? ORDER BY rowid",
            self._events_seen,
        )
        self._events_seen += len(events)
        for task_id, version, before, after in events:
            known_version, known_status, _ = self._tasks.get(task_id, (0, None, None))
            is_legal = (version, before) == (known_version + 1, known_status) and after in _LEGAL[before]
            require(is_legal, 3, f"version {version} took a task from {before} to {after}")
            self._tasks[task_id] = version, after, None
        running = Counter(task_id for (task_id,) in self.sql("SELECT task_id FROM runs WHERE ended_at IS NULL"))
        for task_id, version, status, *content in self.sql(
            "SELECT id, row_version, status, instructions, spec_json, authorized_digest FROM tasks"
        ):
            require(
                self._tasks[task_id] in ((version, status, None), (version, status, content)),
                3,
                "a task changed with no new version",
            )
            require(running[task_id] == (status == "active"), 3, f"a task that is {status} has {running[task_id]} runs")
            self._tasks[task_id] = version, status, content

    def _check_money(self):
        now = self._clock()
        holds = self.sql("SELECT id, CASE WHEN expires_at > ? THEN nanodollars ELSE 0 END FROM holds", now)
        ((spent, ever, counted),) = self.sql(
            """SELECT TOTAL(cost) FILTER (WHERE charged_at >= ?), TOTAL(cost),
                      (SELECT TOTAL(nanodollars) FROM spent_totals WHERE facet = '') FROM spend_events""",
            now - now % DAY,
        )
        require(ever == counted, 4, "the running total is not the sum of the events")
        if {hold_id for hold_id, _ in holds} - self._holds:
            require(
                spent + sum(amount for _, amount in holds) <= LIMIT_USD * 10**9, 4, "a hold was granted past the cap"
            )
        self._holds = {hold_id for hold_id, _ in holds}
