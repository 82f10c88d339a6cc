-- This shuts out the processes of format 1, which would run a task and ignore any setting that they do not know.

-- Each format that the store was migrated to, and the oldest format whose processes may then use it.
CREATE TABLE formats (
    format        INTEGER PRIMARY KEY,
    oldest_usable INTEGER NOT NULL
);

CREATE INDEX tasks_for_newer_workers ON tasks (runs_on) WHERE parked_for = 'needs_newer_worker';

-- One row: the time by which old data is deleted. It starts at the store's last use, in case the clock is wrong today.
CREATE TABLE retention_clock (
    trusted_at   BIGINT NOT NULL,
    seen_at      BIGINT NOT NULL,
    steady_since BIGINT NOT NULL
);
INSERT INTO retention_clock (trusted_at, seen_at, steady_since)
    SELECT at, at, at FROM (SELECT COALESCE((SELECT at FROM audit ORDER BY id DESC LIMIT 1), :now) AS at) AS last_use;
