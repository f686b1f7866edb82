-- Rows have been erased, and copies of their text may still lie in free space, logs and published files.
CREATE TABLE unfinished_erasures (
    dataset INTEGER PRIMARY KEY REFERENCES datasets ON DELETE CASCADE,
    republish INTEGER NOT NULL,
    -- JSON: the range in which aged_records still knows erased records, and whether the erasure had a filter.
    records TEXT
);

-- So that erase can name the copies that it does not reach.
CREATE TABLE backups (
    path TEXT PRIMARY KEY,
    at INTEGER NOT NULL
);
