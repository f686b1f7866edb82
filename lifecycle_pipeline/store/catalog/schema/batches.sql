-- Receipts, by which content is known again. Clean-up prunes those whose rows a delete rule has taken.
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
    field_set INTEGER,
    -- Of a file or a frame: its rows were compared with the stored ones, and a file was last modified then.
    was_judged INTEGER NOT NULL DEFAULT 0,
    modified INTEGER,
    -- An erasure may have taken some of its rows.
    is_erased_from INTEGER NOT NULL DEFAULT 0,
    -- Some of its rows gave way to other batches' rows, and resent_records does not show that.
    was_overruled INTEGER NOT NULL DEFAULT 0,
    -- It is only here for rows that later batches sent again.
    is_retracted INTEGER NOT NULL DEFAULT 0,
    UNIQUE (dataset, content_hash)
);
CREATE INDEX batches_by_latest ON batches (dataset, latest);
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

-- `fields` are ids with spaces between them, or ? for all batches of format 1. The times are those of all their rows.
CREATE TABLE field_sets (
    id INTEGER PRIMARY KEY,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    fields TEXT NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    UNIQUE (dataset, fields)
);

CREATE TABLE resent_records (
    dataset INTEGER NOT NULL,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    has_replaced INTEGER NOT NULL,
    records BLOB NOT NULL
);
CREATE INDEX resent_records_by_batch ON resent_records (batch);
CREATE INDEX resent_records_by_time ON resent_records (dataset, latest);
