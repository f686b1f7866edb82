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
    interface TEXT NOT NULL DEFAULT '',
    UNIQUE (dataset, content_hash)
);
CREATE INDEX batches_by_time ON batches (dataset, at);

-- Parquet files in rejected/, with the columns line, reason, text and kind. `header` is the CSV line that names its cells.
CREATE TABLE rejected_files (
    file TEXT PRIMARY KEY,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    rows INTEGER NOT NULL,
    at INTEGER NOT NULL,
    header TEXT NOT NULL DEFAULT ''
);
CREATE INDEX rejected_files_by_batch ON rejected_files (batch);
CREATE INDEX rejected_files_by_time ON rejected_files (dataset, at);

-- How far each source has got: a value for each file, partition or table. An entry with a batch is forgotten with it.
-- One that was refused counts only while the dataset's definition has the hash in refused_under.
CREATE TABLE positions (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    batch INTEGER REFERENCES batches ON DELETE CASCADE,
    refused_under TEXT,
    refusal TEXT,
    PRIMARY KEY (dataset, source, key)
) WITHOUT ROWID;
CREATE INDEX positions_by_batch ON positions (batch);

-- A batch's content hash is that of the first `size` bytes of a text file. `head` is a hash of its first lines.
-- If the file had grown, `continues` is the batch that took its start.
CREATE TABLE text_files (
    batch INTEGER PRIMARY KEY REFERENCES batches ON DELETE CASCADE,
    head TEXT NOT NULL,
    size INTEGER NOT NULL,
    continues INTEGER
);
CREATE INDEX text_files_by_head ON text_files (head, size);

-- Hashes of some rows of each file, its earliest and latest among them. They show an overlap after the rows have aged.
CREATE TABLE row_marks (
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    instant INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    keys TEXT NOT NULL,
    dataset INTEGER NOT NULL,
    PRIMARY KEY (batch, instant, hash)
) WITHOUT ROWID;
CREATE INDEX row_marks_by_time ON row_marks (dataset, instant, hash);
