-- From format 1 to format 2. Only the last line of a statement ends in a semicolon.
ALTER TABLE datasets RENAME COLUMN committing TO commit_pending;
ALTER TABLE datasets ADD confirmed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE cuts RENAME TO segment_undo;
ALTER TABLE replacements RENAME TO corrections;
ALTER TABLE corrections ADD earliest INTEGER NOT NULL DEFAULT -27454550400000000;
ALTER TABLE unfinished_erasures ADD records TEXT;
ALTER TABLE loads ADD read INTEGER;
ALTER TABLE loads ADD loaded INTEGER;
ALTER TABLE loads ADD written INTEGER;
ALTER TABLE load_runs ADD is_complete INTEGER NOT NULL DEFAULT 0;
UPDATE load_runs SET is_complete = task = 'Done';
ALTER TABLE batches ADD interface TEXT NOT NULL DEFAULT '';
UPDATE batches SET interface = 'dagster' WHERE who LIKE 'Dagster (%' AND id > (SELECT max(id) - 1000 FROM batches);
ALTER TABLE cycles ADD interface TEXT NOT NULL DEFAULT '';
UPDATE cycles SET interface = 'dagster' WHERE who LIKE 'Dagster (%' AND id > (SELECT max(id) - 1000 FROM cycles);
ALTER TABLE deletions ADD kind TEXT;
UPDATE deletions SET kind = CASE substr(reason, 1, 4)
    WHEN 'rule' THEN 'rule' WHEN 'drai' THEN 'drain' WHEN 'arch' THEN 'archive' ELSE 'unassign' END
    WHERE until NOT NULL;
ALTER TABLE datasets ADD tables_format INTEGER NOT NULL DEFAULT 1;
UPDATE tables SET layout = json_set(layout, '$.has_span', json('true'));
ALTER TABLE log ADD is_routine INTEGER NOT NULL DEFAULT 0;
UPDATE log SET is_routine = true WHERE level != 'ERROR' AND dataset NOT NULL AND (message GLOB '* accepted as batch *'
    OR message GLOB '* was already collected, *' OR message GLOB 'Rule [1-8] * older than *' OR message GLOB 'Load view *: read *');
CREATE TABLE field_sets (
    id INTEGER PRIMARY KEY, dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE, fields TEXT NOT NULL,
    earliest INTEGER NOT NULL, latest INTEGER NOT NULL, UNIQUE (dataset, fields)
);
INSERT INTO field_sets SELECT dataset, dataset, '?', min(earliest), max(latest) FROM batches WHERE latest NOT NULL GROUP BY 1;
UPDATE deletions SET until = min(until, (SELECT latest + 1 FROM field_sets WHERE id = deletions.dataset))
    WHERE dataset IN (SELECT id FROM field_sets);
ALTER TABLE batches ADD field_set INTEGER;
ALTER TABLE batches ADD was_judged INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batches ADD modified INTEGER;
ALTER TABLE batches ADD is_erased_from INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batches ADD was_overruled INTEGER NOT NULL DEFAULT 0;
UPDATE batches SET was_overruled = true WHERE dataset IN (
    SELECT dataset FROM deletions WHERE reason LIKE 'replaced by %' UNION SELECT dataset FROM corrections);
ALTER TABLE batches ADD is_retracted INTEGER NOT NULL DEFAULT 0;
UPDATE batches SET modified = at * 1000, field_set = iif(latest IS NULL, NULL, dataset),
    was_judged = source = 'frame' OR id IN (SELECT batch FROM row_marks UNION SELECT batch FROM text_files),
    is_erased_from = at <= coalesce((SELECT max(at) FROM commits WHERE dataset = batches.dataset AND kind = 'erase'), 0);
CREATE INDEX batches_by_latest ON batches (dataset, latest);
DROP TABLE row_marks;
CREATE TABLE resent_records (
    dataset INTEGER NOT NULL, batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE, earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL, has_replaced INTEGER NOT NULL, records BLOB NOT NULL
);
CREATE INDEX resent_records_by_batch ON resent_records (batch);
CREATE INDEX resent_records_by_time ON resent_records (dataset, latest);
DROP TRIGGER batch_removed;
CREATE TABLE rule_work (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE, hour INTEGER NOT NULL, rule INTEGER NOT NULL,
    rows INTEGER NOT NULL, seconds REAL NOT NULL, PRIMARY KEY (dataset, hour, rule)
) WITHOUT ROWID;
INSERT INTO rule_work SELECT dataset, at - at % 3600000000, rule,
    sum(iif(cycle IN (SELECT cycle FROM commits WHERE kind = 'undone'), 0, rows_in)), sum(seconds) FROM rule_runs GROUP BY 1, 2, 3;
CREATE TRIGGER cycle_undone AFTER UPDATE OF kind ON commits WHEN old.kind = 'move' AND new.kind = 'undone'
    AND NOT EXISTS (SELECT 1 FROM commits WHERE dataset = new.dataset AND cycle = new.cycle AND kind = 'move') BEGIN
    INSERT INTO rule_work SELECT dataset, at - at % 3600000000, rule, -rows_in, 0 FROM rule_runs
    WHERE dataset = new.dataset AND cycle = new.cycle ON CONFLICT DO UPDATE SET rows = rows + excluded.rows; END;
CREATE TABLE levels (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE, tier TEXT NOT NULL, hour INTEGER NOT NULL,
    rows INTEGER NOT NULL, bytes INTEGER, PRIMARY KEY (dataset, tier, hour)
) WITHOUT ROWID;
INSERT INTO levels SELECT dataset, tier, hour, sum(rows) OVER so_far,
    CASE WHEN sum(rows) OVER so_far = 0 THEN 0 WHEN tier = 'collected' THEN CAST(sum(size) OVER so_far AS INTEGER) END
    FROM gains WHERE tier NOT LIKE 'history/%' WINDOW so_far AS (PARTITION BY dataset, tier ORDER BY hour);
DROP TRIGGER segment_added;
DROP TRIGGER segment_changed;
DROP TRIGGER segment_removed;
DROP TRIGGER table_added;
DROP TRIGGER table_removed;
DROP VIEW gain;
DROP TABLE gains;
CREATE TRIGGER rule_ran AFTER INSERT ON rule_runs BEGIN
    INSERT INTO rule_work VALUES (new.dataset, new.at - new.at % 3600000000, new.rule, new.rows_in, new.seconds)
    ON CONFLICT DO UPDATE SET rows = rows + excluded.rows, seconds = seconds + excluded.seconds; END;
ALTER TABLE datasets ADD packed_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE datasets ADD packed_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE datasets ADD packed_cells INTEGER NOT NULL DEFAULT 0;
ALTER TABLE segments ADD is_packed INTEGER NOT NULL DEFAULT 0;
DROP VIEW holds;
ALTER TABLE histories DROP created;
ALTER TABLE histories RENAME COLUMN pending TO state;
CREATE VIEW reversible_loads AS SELECT dataset, view, run, first_batch
    FROM loads JOIN datasets ON id = dataset WHERE final_commit <= reversible_until;
CREATE VIEW holds AS SELECT dataset, view, min(first_batch) AS first_batch FROM (
    SELECT dataset, view, first_batch FROM histories
    UNION ALL SELECT dataset, view, first_batch FROM reversible_loads
) GROUP BY dataset, view;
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
    copied_to TEXT NOT NULL,
    expires_from INTEGER NOT NULL
);
CREATE INDEX kept_files_by_name ON kept_files (dataset, name, expires_from);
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
CREATE TABLE redefined_fields (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    field TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (dataset, field)
);
CREATE TABLE notified_failures (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    webhook TEXT NOT NULL,
    check_name TEXT NOT NULL,
    PRIMARY KEY (dataset, webhook, check_name)
);
CREATE TABLE notifications (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    webhook TEXT NOT NULL,
    body TEXT NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    tried_at INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE publish_failures (
    dataset INTEGER PRIMARY KEY REFERENCES datasets ON DELETE CASCADE,
    target TEXT NOT NULL,
    problem TEXT NOT NULL
);
