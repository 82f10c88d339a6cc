-- Instants are microseconds since the epoch. Money is nano-dollars. The parameter "now" is the time of the migration.
-- A column called `machine` or `runs_on` is empty in an embedded store, and names a machine or label in a shared one.

CREATE TABLE tasks (
    id                  TEXT PRIMARY KEY,
    row_version         BIGINT NOT NULL,
    workspace           TEXT NOT NULL,
    machine             TEXT NOT NULL,
    runs_on             TEXT NOT NULL,
    status              TEXT NOT NULL,
    last_event          TEXT NOT NULL,
    title               TEXT NOT NULL,
    search_text         TEXT NOT NULL,
    urgency             INTEGER NOT NULL,
    digest              TEXT NOT NULL,
    profile             TEXT NOT NULL,
    risk                TEXT NOT NULL,
    risk_reason         TEXT NOT NULL,
    sandboxed           BOOLEAN NOT NULL,
    cap_nanodollars     BIGINT,
    origin_channel      TEXT NOT NULL,
    created_at          BIGINT NOT NULL,
    updated_at          BIGINT NOT NULL,
    in_line_since       BIGINT NOT NULL,
    revises_task_id     TEXT,
    revises_digest      TEXT,
    approved_digest     TEXT,
    authorized_digest   TEXT,
    waiting_since       BIGINT,
    waiting_expires_at  BIGINT,
    parked_for             TEXT,
    parked_until          BIGINT,
    blocked_since       BIGINT,
    cancel_requested_at BIGINT,
    subtask_round       BIGINT,
    parent_id           TEXT REFERENCES tasks (id),
    parent_round        BIGINT,
    occurrence_at       BIGINT,
    last_occurrence_at  BIGINT,
    completed_runs      BIGINT NOT NULL,
    failures_in_a_row   INTEGER NOT NULL,
    retries_used        INTEGER NOT NULL,
    deferrals           INTEGER NOT NULL,
    result_attempt      INTEGER,
    spec_json           TEXT NOT NULL,
    instructions        TEXT NOT NULL,
    CONSTRAINT runs_only_what_was_approved CHECK (
        (status <> 'queued' AND status <> 'active') OR COALESCE(approved_digest, '') = digest
    ),
    CONSTRAINT only_the_queued_wait CHECK (COALESCE(waiting_since, parked_until, blocked_since) IS NULL OR status = 'queued')
);
-- With the text in them, a search for part of a word reads these and not the tasks.
CREATE INDEX tasks_by_age ON tasks (created_at, search_text);
CREATE INDEX tasks_by_workspace ON tasks (workspace, created_at, search_text);
CREATE INDEX tasks_by_status ON tasks (status, created_at);
CREATE INDEX tasks_claimable ON tasks (runs_on, workspace, urgency, in_line_since)
    WHERE status = 'queued' AND waiting_since IS NULL AND parked_for IS NULL;
CREATE INDEX tasks_parked ON tasks (parked_until) WHERE parked_until IS NOT NULL;
CREATE INDEX tasks_unfunded ON tasks (id) WHERE parked_for = 'budget';
CREATE INDEX tasks_blocked ON tasks (blocked_since) WHERE blocked_since IS NOT NULL;
CREATE INDEX tasks_by_parent ON tasks (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX tasks_by_source ON tasks (revises_task_id) WHERE revises_task_id IS NOT NULL;
CREATE INDEX tasks_waiting ON tasks (waiting_since) WHERE waiting_since IS NOT NULL;
CREATE INDEX tasks_expiring ON tasks (waiting_expires_at) WHERE waiting_expires_at IS NOT NULL;

-- The reverse of each task's `depends_on`.
CREATE TABLE task_dependents (
    task_id      TEXT NOT NULL REFERENCES tasks (id),
    dependent_id TEXT NOT NULL REFERENCES tasks (id),
    PRIMARY KEY (task_id, dependent_id)
);

-- Running totals, so that counting costs the same however many tasks there are.
CREATE TABLE task_counts (
    workspace TEXT NOT NULL,
    status    TEXT NOT NULL,
    tasks     BIGINT NOT NULL,
    PRIMARY KEY (workspace, status)
);

-- One row for each version of a task.
CREATE TABLE task_events (
    task_id     TEXT NOT NULL REFERENCES tasks (id),
    row_version BIGINT NOT NULL,
    at          BIGINT NOT NULL,
    event       TEXT NOT NULL,
    from_status TEXT,
    to_status   TEXT NOT NULL,
    actor       TEXT NOT NULL,
    trace_id    TEXT NOT NULL,
    digest      TEXT NOT NULL,
    note        TEXT,
    PRIMARY KEY (task_id, row_version)
);

CREATE TABLE runs (
    id                 TEXT PRIMARY KEY,
    task_id            TEXT NOT NULL REFERENCES tasks (id),
    attempt            INTEGER NOT NULL,
    workspace          TEXT NOT NULL,
    lane               TEXT NOT NULL,
    machine            TEXT NOT NULL,
    owner              TEXT NOT NULL,
    claim_token        TEXT NOT NULL,
    started_at         BIGINT NOT NULL,
    pid                BIGINT,
    process_start_time TEXT,
    conversation_id    TEXT,
    progress           TEXT,
    ended_at           BIGINT,
    outcome            TEXT,
    report_json        TEXT,
    left_behind        BOOLEAN NOT NULL,
    CONSTRAINT one_run_per_attempt UNIQUE (task_id, attempt),
    CONSTRAINT ends_with_an_outcome CHECK ((ended_at IS NULL) = (outcome IS NULL))
);
CREATE UNIQUE INDEX runs_open ON runs (task_id) WHERE ended_at IS NULL;
CREATE INDEX runs_ended ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_interrupted ON runs (workspace) WHERE outcome = 'unknown';

-- A result is kept in chunks, so that a page of it costs the same wherever it lies.
CREATE TABLE result_chunks (
    run_id   TEXT NOT NULL REFERENCES runs (id),
    position INTEGER NOT NULL,
    text     TEXT NOT NULL,
    PRIMARY KEY (run_id, position)
);

CREATE TABLE workers (
    id           TEXT PRIMARY KEY,
    name         TEXT NOT NULL UNIQUE,
    pid          BIGINT NOT NULL,
    version      TEXT NOT NULL,
    started_at   BIGINT NOT NULL,
    seen_at      BIGINT NOT NULL,
    machine_json TEXT NOT NULL
);

CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    machine    TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE usage_limits (
    provider  TEXT PRIMARY KEY,
    hit_at    BIGINT NOT NULL,
    resets_at BIGINT NOT NULL
);

-- Until a person has resumed from the latest restore, nothing is claimed and no notice is sent.
CREATE TABLE restores (
    restored_at BIGINT PRIMARY KEY,
    resumed_at  BIGINT
);

CREATE TABLE outbox (
    id              TEXT PRIMARY KEY,
    created_at      BIGINT NOT NULL,
    kind            TEXT NOT NULL,
    task_id         TEXT,
    approval_id     TEXT,
    text            TEXT NOT NULL,
    next_attempt_at BIGINT,
    state           TEXT NOT NULL,
    attempts        INTEGER NOT NULL,
    last_attempt_at BIGINT,
    delivered_at    BIGINT,
    last_error      TEXT,
    CONSTRAINT due_until_settled CHECK ((next_attempt_at IS NOT NULL) = (state IN ('pending', 'retrying')))
);
CREATE INDEX outbox_unsettled ON outbox (state, next_attempt_at, id) WHERE next_attempt_at IS NOT NULL;

-- One row, for as long as Telegram is set up.
CREATE TABLE telegram_links (
    id              TEXT PRIMARY KEY,
    sending_problem TEXT,
    polling_problem TEXT
);

-- A message with Approve and Deny buttons, until it has been edited to say how it ended.
CREATE TABLE telegram_prompts (
    id         TEXT PRIMARY KEY,
    pending_id TEXT NOT NULL,
    since      BIGINT NOT NULL,
    digest     TEXT NOT NULL,
    workspace  TEXT NOT NULL,
    text       TEXT NOT NULL,
    message_id BIGINT,
    verdict    TEXT,
    CONSTRAINT one_prompt_per_question UNIQUE (pending_id, since, digest)
);

CREATE TABLE action_runs (
    id          TEXT PRIMARY KEY,
    workspace   TEXT NOT NULL,
    mandate     TEXT NOT NULL,
    skill       TEXT NOT NULL,
    action      TEXT NOT NULL,
    is_look     BOOLEAN NOT NULL,
    started_at  BIGINT NOT NULL,
    deadline_at BIGINT NOT NULL,
    outcome     TEXT
);
CREATE INDEX action_runs_by_mandate ON action_runs (workspace, mandate, started_at);
CREATE INDEX action_runs_by_kind ON action_runs (workspace, mandate, is_look, started_at);
CREATE INDEX action_runs_by_skill ON action_runs (skill, id);

CREATE TABLE pool_policies (
    revision    BIGINT PRIMARY KEY,
    applied_at  BIGINT NOT NULL,
    policy_json TEXT NOT NULL
);

CREATE TABLE approvals (
    id              TEXT PRIMARY KEY,
    workspace       TEXT NOT NULL,
    operation       TEXT NOT NULL,
    operation_id    TEXT NOT NULL,
    call_digest     TEXT NOT NULL,
    state           TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    form_token      TEXT NOT NULL,
    form_expires_at BIGINT NOT NULL,
    task_id         TEXT REFERENCES tasks (id),
    task_digest     TEXT,
    decided_by      TEXT,
    content         TEXT NOT NULL
);
CREATE INDEX approvals_by_call ON approvals (call_digest);
CREATE INDEX approvals_by_form ON approvals (form_token);
CREATE INDEX approvals_pending ON approvals (task_id) WHERE state = 'pending';

-- An entry holds the data of its call's one effect or, until there is one, the approval that the call waits for.
CREATE TABLE journal (
    scope        TEXT NOT NULL,
    operation_id TEXT NOT NULL,
    operation    TEXT NOT NULL,
    call_digest  TEXT NOT NULL,
    recorded_at  BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    approval_id  TEXT,
    data_json    TEXT,
    -- For an effect outside the database: who began it, when it must be over, and how it failed if it did.
    owner        TEXT,
    deadline_at  BIGINT,
    refusal_code TEXT,
    refusal_hint TEXT,
    PRIMARY KEY (scope, operation_id),
    CONSTRAINT done_begun_or_waiting CHECK (COALESCE(data_json, owner, approval_id) IS NOT NULL)
);
CREATE INDEX journal_by_approval ON journal (approval_id) WHERE approval_id IS NOT NULL;

CREATE TABLE audit (
    id           TEXT PRIMARY KEY,
    at           BIGINT NOT NULL,
    trace_id     TEXT NOT NULL,
    workspace    TEXT NOT NULL,
    actor        TEXT NOT NULL,
    operation    TEXT NOT NULL,
    decision     TEXT NOT NULL,
    outcome      TEXT NOT NULL,
    call_digest  TEXT,
    operation_id TEXT,
    approval_id  TEXT,
    task_id      TEXT,
    task_digest  TEXT
);
CREATE INDEX audit_by_trace ON audit (trace_id);

CREATE TABLE projects (
    id                    TEXT PRIMARY KEY,
    name                  TEXT NOT NULL UNIQUE,
    created_at            BIGINT NOT NULL,
    limit_nanodollars     BIGINT NOT NULL,
    period                TEXT NOT NULL,
    mode                  TEXT NOT NULL,
    sub_period            TEXT,
    sub_limit_nanodollars BIGINT,
    CONSTRAINT second_limit_is_whole CHECK ((sub_period IS NULL) = (sub_limit_nanodollars IS NULL))
);
INSERT INTO projects (id, name, created_at, limit_nanodollars, period, mode)
    VALUES ('proj_000000000000000000000000', 'default', :now, 100000000000, 'monthly', 'alert_only');

CREATE TABLE spend_rules (
    project_id     TEXT NOT NULL REFERENCES projects (id),
    rule_key       TEXT NOT NULL,
    condition_json TEXT NOT NULL,
    paused         BOOLEAN NOT NULL,
    snoozed_until  BIGINT,
    PRIMARY KEY (project_id, rule_key)
);
INSERT INTO spend_rules (project_id, rule_key, condition_json, paused)
    SELECT id, 'budget_threshold-100', '{"type":"budget_threshold","percent":100}', FALSE FROM projects;
INSERT INTO projects (id, name, created_at, limit_nanodollars, period, mode)
    VALUES ('proj_ffffffffffffffffffffffff', '(remote ledgers)', :now, 10000000000000000, 'monthly', 'alert_only');

-- The owner's own prices.
CREATE TABLE prices (
    provider   TEXT NOT NULL,
    model      TEXT NOT NULL,
    resolution TEXT NOT NULL,
    quality    TEXT NOT NULL,
    rates_json TEXT NOT NULL,
    PRIMARY KEY (provider, model, resolution, quality)
);

CREATE TABLE holds (
    id            TEXT PRIMARY KEY,
    project_id    TEXT NOT NULL REFERENCES projects (id),
    expires_at    BIGINT NOT NULL,
    estimate      BIGINT,
    nanodollars   BIGINT NOT NULL,
    subject_json  TEXT NOT NULL,
    call_id       TEXT,
    attempt_index INTEGER,
    CONSTRAINT frees_no_more_than_it_held CHECK (nanodollars >= 0)
);
CREATE INDEX holds_by_expiry ON holds (expires_at);

CREATE TABLE held_totals (
    project_id  TEXT NOT NULL,
    facet       TEXT NOT NULL,
    value       TEXT NOT NULL,
    expires_at  BIGINT NOT NULL,
    nanodollars BIGINT NOT NULL,
    PRIMARY KEY (project_id, facet, value, expires_at)
);

CREATE TABLE spent_totals (
    project_id  TEXT NOT NULL,
    facet       TEXT NOT NULL,
    value       TEXT NOT NULL,
    day         BIGINT NOT NULL,
    nanodollars BIGINT NOT NULL,
    PRIMARY KEY (project_id, facet, value, day)
);

CREATE TABLE agent_runs (
    project_id    TEXT NOT NULL REFERENCES projects (id),
    id            TEXT NOT NULL,
    given_id      TEXT NOT NULL,
    name          TEXT NOT NULL,
    search_text   TEXT NOT NULL,
    parent_id     TEXT,
    started_at    BIGINT NOT NULL,
    last_seen_at  BIGINT NOT NULL,
    calls         BIGINT NOT NULL,
    cost          BIGINT NOT NULL,
    denied_cost   BIGINT NOT NULL,
    input_tokens  BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    stopped_at    BIGINT,
    stopped_by    TEXT,
    PRIMARY KEY (project_id, id)
);
CREATE INDEX agent_runs_by_activity ON agent_runs (project_id, last_seen_at, id);
CREATE INDEX agent_runs_by_cost ON agent_runs (project_id, cost, id);
CREATE INDEX agent_runs_by_name ON agent_runs (project_id, name);

CREATE TABLE spend_events (
    id                   TEXT PRIMARY KEY,
    project_id           TEXT NOT NULL REFERENCES projects (id),
    call_id              TEXT NOT NULL,
    attempt_index        INTEGER NOT NULL,
    at                   BIGINT NOT NULL,
    charged_at           BIGINT NOT NULL,
    run_id               TEXT NOT NULL,
    unattended           BOOLEAN NOT NULL,
    is_provisional       BOOLEAN NOT NULL,
    provider             TEXT NOT NULL,
    model                TEXT NOT NULL,
    modality             TEXT NOT NULL,
    status               TEXT NOT NULL,
    service_tier         TEXT NOT NULL,
    provider_region      TEXT NOT NULL,
    failover_reason      TEXT NOT NULL,
    is_model_fallback    BOOLEAN NOT NULL,
    is_provider_fallback BOOLEAN NOT NULL,
    calls                BIGINT NOT NULL,
    cost                 BIGINT NOT NULL,
    input_tokens         BIGINT NOT NULL,
    output_tokens        BIGINT NOT NULL,
    unpriced_calls       BIGINT NOT NULL,
    local_calls          BIGINT NOT NULL,
    latency_microseconds BIGINT NOT NULL,
    denied_cost          BIGINT NOT NULL,
    checked_calls        BIGINT NOT NULL,
    checked_estimate     BIGINT NOT NULL,
    checked_cost         BIGINT NOT NULL,
    receipt_json         TEXT NOT NULL,
    CONSTRAINT each_call_is_charged_once UNIQUE (project_id, call_id, attempt_index)
);
CREATE INDEX spend_events_by_time ON spend_events (project_id, at, id);
CREATE INDEX spend_failovers ON spend_events (project_id, at) WHERE is_model_fallback OR is_provider_fallback;

-- Each event's run and tags.
CREATE TABLE spend_facets (
    event_id   TEXT NOT NULL REFERENCES spend_events (id),
    facet      TEXT NOT NULL,
    value      TEXT NOT NULL,
    project_id TEXT NOT NULL,
    at         BIGINT NOT NULL,
    PRIMARY KEY (event_id, facet)
);
CREATE INDEX spend_facets_by_value ON spend_facets (project_id, facet, value, at, event_id);

-- The events of each hour, added up: all of them under the empty facet, and again for each run, tag key and tag.
CREATE TABLE spend_hours (
    project_id           TEXT NOT NULL,
    facet                TEXT NOT NULL,
    value                TEXT NOT NULL,
    at                   BIGINT NOT NULL,
    provider             TEXT NOT NULL,
    model                TEXT NOT NULL,
    modality             TEXT NOT NULL,
    status               TEXT NOT NULL,
    service_tier         TEXT NOT NULL,
    provider_region      TEXT NOT NULL,
    failover_reason      TEXT NOT NULL,
    is_model_fallback    BOOLEAN NOT NULL,
    is_provider_fallback BOOLEAN NOT NULL,
    calls                BIGINT NOT NULL,
    cost                 BIGINT NOT NULL,
    input_tokens         BIGINT NOT NULL,
    output_tokens        BIGINT NOT NULL,
    unpriced_calls       BIGINT NOT NULL,
    local_calls          BIGINT NOT NULL,
    latency_microseconds BIGINT NOT NULL,
    denied_cost          BIGINT NOT NULL,
    checked_calls        BIGINT NOT NULL,
    checked_estimate     BIGINT NOT NULL,
    checked_cost         BIGINT NOT NULL,
    PRIMARY KEY (
        project_id, facet, value, at, provider, model, modality, status, service_tier, provider_region,
        failover_reason, is_model_fallback, is_provider_fallback
    )
);
CREATE INDEX spend_hours_by_time ON spend_hours (project_id, facet, at);

CREATE TABLE spend_tags (
    project_id    TEXT NOT NULL,
    tag_key       TEXT NOT NULL,
    tag_value     TEXT NOT NULL,
    first_seen_at BIGINT NOT NULL,
    last_seen_at  BIGINT NOT NULL,
    cost          BIGINT NOT NULL,
    PRIMARY KEY (project_id, tag_key, tag_value)
);
CREATE INDEX spend_tags_by_cost ON spend_tags (project_id, tag_key, cost, first_seen_at, last_seen_at);

CREATE TABLE alerts (
    id         TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects (id),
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
CREATE INDEX alerts_by_time ON alerts (emitted_at, id);

CREATE TABLE spend_changes (
    id          TEXT PRIMARY KEY,
    at          BIGINT NOT NULL,
    actor       TEXT NOT NULL,
    action      TEXT NOT NULL,
    target_type TEXT NOT NULL,
    target_id   TEXT NOT NULL,
    detail_json TEXT NOT NULL
);

-- What callers own up to: calls that went ahead unchecked, and parts of a provider's API that they do not meter.
CREATE TABLE uncounted (
    project_id       TEXT PRIMARY KEY REFERENCES projects (id),
    calls            BIGINT NOT NULL,
    tokens           BIGINT NOT NULL,
    last_reported_at BIGINT NOT NULL
);

CREATE TABLE untracked_surfaces (
    project_id    TEXT NOT NULL REFERENCES projects (id),
    surface_json  TEXT NOT NULL,
    occurrences   BIGINT NOT NULL,
    first_seen_at BIGINT NOT NULL,
    last_seen_at  BIGINT NOT NULL,
    PRIMARY KEY (project_id, surface_json)
);

-- Keys, logins and invitations are kept as digests, and passwords as scrypt hashes.
CREATE TABLE api_keys (
    id         TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    project_id TEXT NOT NULL REFERENCES projects (id),
    scope      TEXT NOT NULL,
    name       TEXT,
    created_at BIGINT NOT NULL,
    ends_at    BIGINT
);

CREATE TABLE members (
    id            TEXT PRIMARY KEY,
    email         TEXT NOT NULL UNIQUE,
    name          TEXT,
    role          TEXT NOT NULL,
    password_hash TEXT NOT NULL,
    joined_at     BIGINT NOT NULL
);

CREATE TABLE logins (
    digest     TEXT PRIMARY KEY,
    member_id  TEXT NOT NULL REFERENCES members (id),
    expires_at BIGINT NOT NULL
);

CREATE TABLE invitations (
    id         TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    email      TEXT NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    invited_by TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- What a remote ledger has yet to be told of a run: one of its calls, or with no receipt, that it has ended.
CREATE TABLE ledger_outbox (
    id              TEXT PRIMARY KEY,
    run_id          TEXT NOT NULL,
    url             TEXT NOT NULL,
    project         TEXT,
    receipt_json    TEXT,
    is_unaccounted  BOOLEAN NOT NULL,
    created_at      BIGINT NOT NULL,
    next_attempt_at BIGINT NOT NULL,
    last_error      TEXT
);
CREATE INDEX ledger_outbox_by_run ON ledger_outbox (run_id, id);
CREATE INDEX ledger_outbox_due ON ledger_outbox (next_attempt_at);
