-- Older processes would charge calls without keeping the new totals, so this shuts them out.

-- Three more sums, for each event and for each hour of events.
ALTER TABLE spend_events ADD COLUMN timed_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend_events ADD COLUMN transcript_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend_events ADD COLUMN named_run_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend_hours ADD COLUMN timed_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend_hours ADD COLUMN transcript_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE spend_hours ADD COLUMN named_run_cost BIGINT NOT NULL DEFAULT 0;

-- The two databases share no JSON function. A receipt names its sender within its first 160 characters, and its tags,
-- which could hold the same words, only after them.
UPDATE spend_events SET
    timed_calls = CASE WHEN latency_microseconds > 0 THEN 1 ELSE 0 END,
    transcript_calls = CASE
        WHEN status = 'success' AND latency_microseconds = 0
            AND REPLACE(SUBSTR(receipt_json, 1, 160), ',"sdk_instance_id":"worker",', '') <> SUBSTR(receipt_json, 1, 160)
        THEN 1 ELSE 0 END,
    named_run_cost = CASE
        WHEN EXISTS (
            SELECT 1 FROM agent_runs AS run
            WHERE run.project_id = spend_events.project_id AND run.id = run_id AND SUBSTR(given_id, 1, 6) <> '_auto-'
        )
        THEN cost ELSE 0 END;

-- An event is added up under the empty facet, under its run and each tag, and under `any` for each tag's key.
UPDATE spend_hours SET
    timed_calls = sums.timed_calls, transcript_calls = sums.transcript_calls, named_run_cost = sums.named_run_cost
FROM (
    SELECT
        event.project_id, facet, value, event.at - event.at % 3600000000 AS at, provider, model, modality, status,
        service_tier, provider_region, failover_reason, is_model_fallback, is_provider_fallback,
        SUM(timed_calls) AS timed_calls, SUM(transcript_calls) AS transcript_calls, SUM(named_run_cost) AS named_run_cost
    FROM (
        SELECT id AS event_id, '' AS facet, '' AS value FROM spend_events
        UNION ALL SELECT event_id, facet, value FROM spend_facets
        UNION ALL SELECT event_id, 'any', facet FROM spend_facets WHERE facet <> 'run'
    ) AS facets
    JOIN spend_events AS event ON event.id = facets.event_id
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
) AS sums
WHERE spend_hours.project_id = sums.project_id AND spend_hours.facet = sums.facet AND spend_hours.value = sums.value
    AND spend_hours.at = sums.at AND spend_hours.provider = sums.provider AND spend_hours.model = sums.model
    AND spend_hours.modality = sums.modality AND spend_hours.status = sums.status
    AND spend_hours.service_tier = sums.service_tier AND spend_hours.provider_region = sums.provider_region
    AND spend_hours.failover_reason = sums.failover_reason AND spend_hours.is_model_fallback = sums.is_model_fallback
    AND spend_hours.is_provider_fallback = sums.is_provider_fallback;

-- How many named runs made a call in an hour, by the hour of their last call before it, or -2^62 if there was none.
CREATE TABLE spend_run_counts (
    project_id  TEXT NOT NULL,
    at          BIGINT NOT NULL,
    previous_at BIGINT NOT NULL,
    runs        BIGINT NOT NULL,
    PRIMARY KEY (project_id, at, previous_at)
);
INSERT INTO spend_run_counts (project_id, at, previous_at, runs)
SELECT project_id, at, previous_at, COUNT(*) FROM (
    SELECT
        run.project_id, at,
        COALESCE(LAG(at) OVER (PARTITION BY run.project_id, run.id ORDER BY at), -4611686018427387904) AS previous_at
    FROM agent_runs AS run
    JOIN spend_hours AS hours ON hours.project_id = run.project_id AND facet = 'run' AND value = run.id
    WHERE SUBSTR(given_id, 1, 6) <> '_auto-' AND status <> 'budget_denied' AND hours.calls > 0
    GROUP BY run.project_id, run.id, at
) AS run_hours
GROUP BY project_id, at, previous_at;

-- The alert on the whole account's spend, once it is set.
CREATE TABLE account_alerts (
    rule_key              TEXT PRIMARY KEY,
    threshold_nanodollars BIGINT NOT NULL,
    created_at            BIGINT NOT NULL,
    updated_at            BIGINT NOT NULL,
    paused                BOOLEAN NOT NULL,
    snoozed_until         BIGINT,
    CONSTRAINT an_account_has_one_alert CHECK (rule_key = 'account_spend')
);

-- The account's alerts belong to no project, so the history is made again with a project that may be NULL.
CREATE TABLE earlier_alerts AS SELECT * FROM alerts;
DROP TABLE alerts;
CREATE TABLE alerts (
    id         TEXT PRIMARY KEY,
    project_id TEXT REFERENCES projects (id),
    rule_key   TEXT NOT NULL,
    rule_type  TEXT NOT NULL,
    event_type TEXT NOT NULL,
    emitted_at BIGINT NOT NULL,
    message    TEXT NOT NULL,
    period_key TEXT,
    judged_by  BIGINT,
    value      DOUBLE PRECISION,
    threshold  DOUBLE PRECISION,
    notice_id  TEXT,
    CONSTRAINT fires_once_a_period UNIQUE (project_id, rule_key, period_key, judged_by)
);
INSERT INTO alerts SELECT * FROM earlier_alerts;
DROP TABLE earlier_alerts;
CREATE INDEX alerts_by_time ON alerts (emitted_at, id);
CREATE UNIQUE INDEX account_alert_fires_once_a_month ON alerts (period_key, judged_by) WHERE project_id IS NULL;
