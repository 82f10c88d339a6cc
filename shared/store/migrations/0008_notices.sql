-- This is not additive: the notices that an older process posted would reach only Telegram.

-- The verdict, size, cost and next command of the run whose end a notice tells of.
ALTER TABLE outbox ADD COLUMN ending_json TEXT;

-- The channels besides Telegram that each machine's worker sends notices to.
CREATE TABLE notice_channels (
    machine TEXT NOT NULL,
    id      TEXT NOT NULL,
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    problem TEXT,
    PRIMARY KEY (machine, id)
);

-- How each notice stands on each of those channels.
CREATE TABLE notice_deliveries (
    notice_id       TEXT NOT NULL,
    channel_id      TEXT NOT NULL,
    state           TEXT NOT NULL,
    next_attempt_at BIGINT,
    attempts        INTEGER NOT NULL DEFAULT 0,
    last_attempt_at BIGINT,
    last_error      TEXT,
    PRIMARY KEY (notice_id, channel_id)
);
CREATE INDEX notice_deliveries_unsettled ON notice_deliveries (channel_id, state, next_attempt_at, notice_id)
    WHERE next_attempt_at IS NOT NULL;
