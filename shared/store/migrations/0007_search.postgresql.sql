-- This is not additive: a search would miss the tasks that an older process made or renamed.

CREATE INDEX audit_by_task ON audit (task_id, id) WHERE task_id IS NOT NULL;

-- shared/tasks/search_index.py describes this table and `search_text`, in which the title began at character 38.
CREATE TABLE task_words (
    word       TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    task_id    TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (word, created_at, task_id)
);

UPDATE tasks SET search_text = id || ' ' || REGEXP_REPLACE(SUBSTR(search_text, 38), ' *([a-z0-9]+|[^ ]) *', '\1 ', 'g');

INSERT INTO task_words (word, created_at, task_id)
SELECT DISTINCT (REGEXP_MATCHES(SUBSTR(search_text, 38), '[a-z0-9]+', 'g'))[1], created_at, id FROM tasks;
