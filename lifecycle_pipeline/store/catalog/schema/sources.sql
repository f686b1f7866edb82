-- How each source fares. After a failure, sensors leave it alone until retry_at.
CREATE TABLE source_states (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    source TEXT NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0,
    backlog INTEGER,
    caught_up_at INTEGER,
    failures INTEGER NOT NULL DEFAULT 0,
    retry_at INTEGER,
    error TEXT,
    error_at INTEGER,
    PRIMARY KEY (dataset, source)
);

-- The sources whose rows would be counted again if they lost their position. `stop` is why one waits for a person.
CREATE TABLE sources_read (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    source TEXT NOT NULL,
    kind TEXT NOT NULL,
    stop TEXT,
    PRIMARY KEY (dataset, source)
);

-- The receipts of posts that were gathered into one batch.
CREATE TABLE requests (
    dataset INTEGER NOT NULL,
    content_hash TEXT NOT NULL,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    PRIMARY KEY (dataset, content_hash)
) WITHOUT ROWID;
CREATE INDEX requests_by_batch ON requests (batch);

-- Changed rows, as Parquet, until the work lock is free for them to replace the stored ones.
CREATE TABLE corrections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    earliest INTEGER NOT NULL,
    records BLOB NOT NULL
);

-- The times and hashed identities, as Parquet, of keyed records that have left collected. Without them: all of that range.
CREATE TABLE aged_records (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    records BLOB
);
CREATE INDEX aged_records_by_time ON aged_records (dataset, latest);
