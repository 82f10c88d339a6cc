-- This is not additive: an older worker would give the whole network to a task whose consent form promised none.

-- Whether the task is to run sealed. One that is never runs unsealed without new consent.
ALTER TABLE tasks ADD COLUMN sealed BOOLEAN NOT NULL DEFAULT FALSE;

-- Standing consent for one repository, which is named by its common git folder.
CREATE TABLE trusts (
    id            TEXT PRIMARY KEY,
    machine       TEXT NOT NULL,
    git_folder    TEXT NOT NULL,
    repository_id TEXT NOT NULL,
    root          TEXT NOT NULL,
    terms_json    TEXT NOT NULL,
    created_at    BIGINT NOT NULL
);
CREATE UNIQUE INDEX trusts_by_repository ON trusts (machine, git_folder);
