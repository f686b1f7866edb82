-- History by the hour, kept by triggers: it commits with what it describes, and does not grow with the batches.
-- Clean-up folds old hours into their day's first.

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

-- What each tier gained in that hour. size is in bytes for collected, and in cells for a table.
CREATE TABLE gains (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    hour INTEGER NOT NULL,
    tier TEXT NOT NULL,
    rows INTEGER NOT NULL,
    size REAL NOT NULL,
    PRIMARY KEY (dataset, hour, tier)
) WITHOUT ROWID;

-- Inserting here adds to the hour of the dataset's latest batch or commit, which is what caused the change.
CREATE VIEW gain AS SELECT dataset, tier, rows, size FROM gains;

CREATE TRIGGER gain_added INSTEAD OF INSERT ON gain BEGIN
    INSERT INTO gains
    SELECT id, max(
        coalesce((SELECT max(at) FROM batches WHERE dataset = new.dataset), 0),
        coalesce((SELECT at FROM commits WHERE dataset = new.dataset ORDER BY id DESC LIMIT 1), 0)
    ) / 3600000000 * 3600000000, new.tier, new.rows, new.size
    FROM datasets WHERE id = new.dataset
    ON CONFLICT DO UPDATE SET rows = rows + excluded.rows, size = size + excluded.size;
END;

CREATE TRIGGER segment_added AFTER INSERT ON segments BEGIN
    INSERT INTO gain VALUES (new.dataset, 'collected', new.live_rows, 1.0 * new.bytes * new.live_rows / new.rows);
END;

CREATE TRIGGER segment_changed AFTER UPDATE OF live_rows, rows, bytes ON segments BEGIN
    INSERT INTO gain VALUES (
        new.dataset, 'collected', new.live_rows - old.live_rows,
        1.0 * new.bytes * new.live_rows / new.rows - 1.0 * old.bytes * old.live_rows / old.rows
    );
END;

CREATE TRIGGER segment_removed AFTER DELETE ON segments WHEN old.live_rows > 0 BEGIN
    INSERT INTO gain VALUES (old.dataset, 'collected', -old.live_rows, -1.0 * old.bytes * old.live_rows / old.rows);
END;

-- A commit replaces the row of each table that it touches.
CREATE TRIGGER table_added AFTER INSERT ON tables WHEN new.rows > 0 BEGIN
    INSERT INTO gain VALUES (new.dataset, new.name, new.rows, new.cells);
END;

CREATE TRIGGER table_removed AFTER DELETE ON tables WHEN old.rows > 0 BEGIN
    INSERT INTO gain VALUES (old.dataset, old.name, -old.rows, -old.cells);
END;
