-- Times are microseconds since 1970 UTC.

CREATE TABLE definitions (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE datasets (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    field_numbers TEXT NOT NULL DEFAULT '{}',
    newest_field INTEGER NOT NULL DEFAULT 0,
    active INTEGER NOT NULL DEFAULT 0,
    author TEXT NOT NULL,
    assigned_at INTEGER,
    accepted INTEGER NOT NULL DEFAULT 0,
    -- How many plans have been confirmed. Each plan's code rests on it, so that a code works once.
    confirmed INTEGER NOT NULL DEFAULT 0,
    -- The last commit of data.duckdb that this catalog reflects, and whether another may have followed it.
    last_commit INTEGER NOT NULL DEFAULT 0,
    commit_pending INTEGER NOT NULL DEFAULT 0,
    -- Commits up to this one can no longer be taken back.
    final_commit INTEGER NOT NULL DEFAULT 0,
    -- Rows retired up to this commit have been removed from the tables.
    purged_commit INTEGER NOT NULL DEFAULT 0,
    -- The last commit after which earlier states of the tables cannot be read any more.
    last_rewrite INTEGER NOT NULL DEFAULT 0,
    -- That of data.duckdb, which is migrated when it is first opened.
    tables_format INTEGER NOT NULL,
    -- When clean-up last looked for something to pack, and data.duckdb's size and cells when that was last packed.
    packed_at INTEGER NOT NULL DEFAULT 0,
    packed_bytes INTEGER NOT NULL DEFAULT 0,
    packed_cells INTEGER NOT NULL DEFAULT 0
);

-- A row with an error stops its rule. ran_at is when the rule last moved rows.
CREATE TABLE rule_states (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    rule INTEGER NOT NULL,
    error TEXT,
    ran_at INTEGER,
    PRIMARY KEY (dataset, rule)
);

CREATE TABLE cycles (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    at INTEGER NOT NULL,
    as_of INTEGER NOT NULL,
    who TEXT NOT NULL,
    interface TEXT NOT NULL DEFAULT ''
);
CREATE INDEX cycles_by_dataset ON cycles (dataset);

CREATE TABLE commits (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    cycle INTEGER,
    at INTEGER NOT NULL,
    PRIMARY KEY (dataset, id)
);

-- A segment's live rows are those from live_from on. Older ones have moved, and stay in the file until it is trimmed.
-- A file of several batches has a column _batch, counted from first_batch.
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    file TEXT NOT NULL,
    rows INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    checksum TEXT NOT NULL,
    columns TEXT NOT NULL,
    indexed TEXT NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    first_batch INTEGER NOT NULL,
    last_batch INTEGER NOT NULL,
    live_from INTEGER NOT NULL,
    live_rows INTEGER NOT NULL,
    trimmed_at INTEGER,
    is_packed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX segments_by_time ON segments (dataset, live_from);

-- What a segment held before a commit that is not final yet.
CREATE TABLE segment_undo (
    segment INTEGER NOT NULL REFERENCES segments ON DELETE CASCADE,
    commit_id INTEGER NOT NULL,
    live_from INTEGER NOT NULL,
    live_rows INTEGER NOT NULL,
    PRIMARY KEY (segment, commit_id)
);

-- The tables of data.duckdb. layout is the one that they were written in.
CREATE TABLE tables (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    name TEXT NOT NULL,
    layout TEXT NOT NULL,
    rows INTEGER NOT NULL,
    raw_rows INTEGER NOT NULL,
    cells INTEGER NOT NULL,
    earliest INTEGER,
    latest INTEGER,
    PRIMARY KEY (dataset, name)
);

-- Buckets before `until` were summarised without this key.
CREATE TABLE lost_keys (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    field TEXT NOT NULL,
    until INTEGER NOT NULL
);

CREATE TABLE deletions (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    commit_id INTEGER NOT NULL,
    reason TEXT NOT NULL,
    rows INTEGER NOT NULL,
    -- The rows were all older than this. NULL if they leave the load views too.
    until INTEGER,
    -- With `until`: rule, drain, archive or unassign.
    kind TEXT
);
CREATE INDEX deletions_by_dataset ON deletions (dataset, rows);

CREATE TABLE log (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER REFERENCES datasets ON DELETE SET NULL,
    rule INTEGER,
    at INTEGER NOT NULL,
    level TEXT NOT NULL,
    who TEXT NOT NULL,
    message TEXT NOT NULL,
    -- It tells of a batch, a rule's run or a load, and is pruned when their rows are gone.
    is_routine INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX log_by_time ON log (dataset, at);

CREATE TABLE rule_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    cycle INTEGER NOT NULL,
    rule INTEGER NOT NULL,
    at INTEGER NOT NULL,
    seconds REAL NOT NULL,
    cutoff INTEGER NOT NULL,
    rows_in INTEGER NOT NULL,
    rows_out INTEGER NOT NULL,
    raw_rows INTEGER NOT NULL
);
CREATE INDEX rule_runs_by_time ON rule_runs (dataset, at);
