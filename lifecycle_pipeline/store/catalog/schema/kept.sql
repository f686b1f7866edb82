-- Segments in kept/, with copies of the raw rows that commit_id took from collected. `name` is their entry of keep_raw.
CREATE TABLE kept_files (
    file TEXT PRIMARY KEY,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    name TEXT NOT NULL,
    commit_id INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    checksum TEXT NOT NULL,
    columns TEXT NOT NULL,
    indexed TEXT NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    is_packed INTEGER NOT NULL,
    -- JSON: the holds that have their own copy of each row that they choose.
    copied_to TEXT NOT NULL,
    -- Older rows stay past their age, because another hold chooses them.
    expires_from INTEGER NOT NULL
);
CREATE INDEX kept_files_by_name ON kept_files (dataset, name, expires_from);

-- Kept rows outside the store. A file is listed before it is written, and counts only while it has a commit_id.
-- Without one it is to be removed. `columns` is JSON: names by field id. `home` is where the store was then.
CREATE TABLE exports (
    file TEXT PRIMARY KEY,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    name TEXT NOT NULL,
    commit_id INTEGER,
    target TEXT NOT NULL,
    home TEXT NOT NULL,
    rows INTEGER NOT NULL,
    columns TEXT NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL
);
CREATE INDEX exports_by_commit ON exports (dataset, commit_id);
