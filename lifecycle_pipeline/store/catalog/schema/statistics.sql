-- History by the hour, so it does not grow with the batches. Clean-up leaves one row for each old day.
-- Triggers keep the sums, which therefore commit with what they describe.

CREATE TABLE inflow (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    hour INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    PRIMARY KEY (dataset, hour)
) WITHOUT ROWID;

CREATE TRIGGER batch_added AFTER INSERT ON batches BEGIN
    INSERT INTO inflow VALUES (new.dataset, new.at - new.at % 3600000000, new.rows, new.rejected)
    ON CONFLICT DO UPDATE SET rows = rows + excluded.rows, rejected = rejected + excluded.rejected;
END;

CREATE TRIGGER batch_changed AFTER UPDATE OF rows, rejected ON batches BEGIN
    UPDATE inflow SET rows = rows + new.rows - old.rows, rejected = rejected + new.rejected - old.rejected
    WHERE dataset = old.dataset AND hour = old.at - old.at % 3600000000;
END;

CREATE TABLE rule_work (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    hour INTEGER NOT NULL,
    rule INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    seconds REAL NOT NULL,
    PRIMARY KEY (dataset, hour, rule)
) WITHOUT ROWID;

CREATE TRIGGER rule_ran AFTER INSERT ON rule_runs BEGIN
    INSERT INTO rule_work VALUES (new.dataset, new.at - new.at % 3600000000, new.rule, new.rows_in, new.seconds)
    ON CONFLICT DO UPDATE SET rows = rows + excluded.rows, seconds = seconds + excluded.seconds;
END;

-- Its rows no longer count as moved. Its time was spent all the same.
CREATE TRIGGER cycle_undone AFTER UPDATE OF kind ON commits WHEN old.kind = 'move' AND new.kind = 'undone'
    AND NOT EXISTS (SELECT 1 FROM commits WHERE dataset = new.dataset AND cycle = new.cycle AND kind = 'move') BEGIN
    INSERT INTO rule_work SELECT dataset, at - at % 3600000000, rule, -rows_in, 0 FROM rule_runs
    WHERE dataset = new.dataset AND cycle = new.cycle ON CONFLICT DO UPDATE SET rows = rows + excluded.rows;
END;

-- What `status` showed of a tier after the last change in that hour. Format 1 did not record a child's bytes.
CREATE TABLE levels (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    tier TEXT NOT NULL,
    hour INTEGER NOT NULL,
    rows INTEGER NOT NULL,
    bytes INTEGER,
    PRIMARY KEY (dataset, tier, hour)
) WITHOUT ROWID;
