CREATE TABLE load_runs (
    run INTEGER PRIMARY KEY AUTOINCREMENT,
    view TEXT NOT NULL,
    kind TEXT NOT NULL,
    range TEXT NOT NULL,
    parameters TEXT NOT NULL,
    who TEXT NOT NULL,
    at INTEGER NOT NULL,
    ended INTEGER,
    state TEXT NOT NULL DEFAULT 'STARTING',
    -- While it runs, its task. Afterwards, how it ended.
    task TEXT NOT NULL,
    is_complete INTEGER NOT NULL DEFAULT 0,
    read INTEGER NOT NULL DEFAULT 0,
    loaded INTEGER NOT NULL DEFAULT 0,
    written INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX load_runs_by_view ON load_runs (view, run);
CREATE INDEX load_runs_under_way ON load_runs (run) WHERE ended IS NULL;

CREATE TABLE load_log (
    run INTEGER NOT NULL REFERENCES load_runs ON DELETE CASCADE,
    at INTEGER NOT NULL,
    level TEXT NOT NULL,
    message TEXT NOT NULL
);
CREATE INDEX load_log_by_run ON load_log (run);
