-- This is not additive: an older worker would run a task that waits for an answer, and would skip a task's check.

-- What a task's last result still asks of the user: `to_land` or `unread`.
ALTER TABLE tasks ADD COLUMN attention TEXT;
UPDATE tasks SET attention = 'to_land' WHERE status = 'completed' AND spec_json LIKE '%"worktree":true%';
CREATE INDEX tasks_for_the_inbox ON tasks (attention, created_at) WHERE attention IS NOT NULL;
CREATE INDEX tasks_by_parking ON tasks (parked_for, created_at) WHERE parked_for IS NOT NULL;
CREATE INDEX task_dependents_by_dependent ON task_dependents (dependent_id);

-- Whether a recurring task's current occurrence is an extra one, and whether an extra one is to follow it.
ALTER TABLE tasks ADD COLUMN is_extra BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE tasks ADD COLUMN extra_follows BOOLEAN NOT NULL DEFAULT FALSE;

-- Each landing, from before it changes anything outside the store.
CREATE TABLE landings (
    id          TEXT PRIMARY KEY,
    task_id     TEXT NOT NULL REFERENCES tasks (id),
    machine     TEXT NOT NULL,
    state       TEXT NOT NULL,
    actor       TEXT NOT NULL,
    tip         TEXT NOT NULL,
    change_json TEXT,
    created_at  BIGINT NOT NULL
);
CREATE INDEX landings_by_task ON landings (task_id, created_at);
CREATE INDEX landings_open ON landings (machine) WHERE state IN ('requested', 'begun');

-- The landed and discarded tasks whose branches, or whose refs under refs/solar/discarded, are still to be removed.
CREATE TABLE leftovers (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id),
    machine TEXT NOT NULL,
    step    TEXT NOT NULL,
    due_at  BIGINT NOT NULL
);
CREATE INDEX leftovers_due ON leftovers (machine, due_at);

-- The messages in Telegram that have a Land button, or that take the answer to a question.
CREATE TABLE telegram_offers (
    id          TEXT PRIMARY KEY,
    task_id     TEXT NOT NULL,
    row_version BIGINT NOT NULL,
    tip         TEXT,
    message_id  BIGINT,
    created_at  BIGINT NOT NULL
);
