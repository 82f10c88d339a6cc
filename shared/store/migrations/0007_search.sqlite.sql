-- This is not additive: a search would miss the tasks that an older process made or renamed.

CREATE INDEX audit_by_task ON audit (task_id, id) WHERE task_id IS NOT NULL;

-- shared/tasks/search_index.py describes this table and `search_text`, in which the title began at character 38.
CREATE TABLE task_words (
    word       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    task_id    TEXT NOT NULL,
    PRIMARY KEY (word, created_at, task_id)
) WITHOUT ROWID;

-- Each step moves one character from `rest` to `done`, and adds a space unless a word goes on.
UPDATE tasks SET search_text = (
    WITH RECURSIVE steps (done, rest) AS (
        SELECT id || ' ', SUBSTR(CAST(search_text AS TEXT), 38)
        UNION ALL
        SELECT done || CASE
                   WHEN rest GLOB ' *' THEN ''
                   WHEN rest GLOB '[a-z0-9][a-z0-9]*' THEN SUBSTR(rest, 1, 1)
                   ELSE SUBSTR(rest, 1, 1) || ' '
               END,
               SUBSTR(rest, 2)
        FROM steps WHERE rest <> ''
    )
    SELECT done FROM steps WHERE rest = ''
);

WITH RECURSIVE tokens (task_id, created_at, token, rest) AS (
    SELECT id, created_at, '', SUBSTR(search_text, 38) FROM tasks
    UNION ALL
    SELECT task_id, created_at, SUBSTR(rest, 1, INSTR(rest, ' ') - 1), SUBSTR(rest, INSTR(rest, ' ') + 1)
    FROM tokens WHERE INSTR(rest, ' ') > 0
)
INSERT INTO task_words (word, created_at, task_id)
SELECT DISTINCT token, created_at, task_id FROM tokens WHERE token GLOB '[a-z0-9]*';
