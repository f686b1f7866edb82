-- Receipts are permanent: they are how content is recognised after its rows have aged.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    source TEXT NOT NULL,
    content_hash TEXT NOT NULL,
    rows INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    earliest INTEGER,
    latest INTEGER,
    at INTEGER NOT NULL,
    who TEXT NOT NULL,
    UNIQUE (dataset, content_hash)
);
CREATE INDEX batches_by_time ON batches (dataset, at);

-- Parquet files in rejected/, with the columns line, reason and text.
CREATE TABLE rejected_files (
    file TEXT PRIMARY KEY,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    rows INTEGER NOT NULL,
    at INTEGER NOT NULL
);
CREATE INDEX rejected_files_by_time ON rejected_files (dataset, at);
