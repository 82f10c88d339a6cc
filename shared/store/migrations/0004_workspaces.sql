-- additive

-- The git repository that a workspace lies in, named by its common git folder. A workspace in none has no row.
CREATE TABLE workspaces (
    workspace  TEXT PRIMARY KEY,
    repository TEXT NOT NULL
);
CREATE INDEX workspaces_by_repository ON workspaces (repository, workspace);
