-- `state` is a HistoryState as JSON. first_batch is the first with rows that are pending, or 0 before the first load.
CREATE TABLE histories (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    name TEXT NOT NULL,
    view TEXT NOT NULL,
    state TEXT NOT NULL,
    first_batch INTEGER NOT NULL,
    PRIMARY KEY (dataset, name)
);

-- What a run did to one dataset. It can be taken back while the dataset's final_commit is at most `reversible_until`.
-- `earlier` is JSON: each table's state before it.
CREATE TABLE loads (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    run INTEGER NOT NULL,
    view TEXT NOT NULL,
    commit_id INTEGER NOT NULL,
    reversible_until INTEGER NOT NULL,
    first_batch INTEGER NOT NULL,
    earlier TEXT NOT NULL,
    -- Its part in the run's counts. NULL from format 1.
    read INTEGER,
    loaded INTEGER,
    written INTEGER,
    PRIMARY KEY (dataset, run)
);
CREATE INDEX loads_by_view ON loads (view, run);

CREATE VIEW reversible_loads AS
SELECT dataset, view, run, first_batch FROM loads JOIN datasets ON id = dataset WHERE final_commit <= reversible_until;

-- Batches from first_batch on keep their rows on disk, aged or not, until this load view has no more use for them.
-- While a view of the dataset has no row here, or one with 0, nothing is cleaned up and no commit becomes final.
CREATE VIEW holds AS
SELECT dataset, view, min(first_batch) AS first_batch
FROM (
    SELECT dataset, view, first_batch FROM histories
    UNION ALL
    SELECT dataset, view, first_batch FROM reversible_loads
)
GROUP BY dataset, view;
