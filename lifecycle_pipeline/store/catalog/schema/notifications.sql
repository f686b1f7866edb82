-- The checks of whose failure a webhook has a message, sent or waiting. A webhook is a ${NAME}, and never an address.
CREATE TABLE notified_failures (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    webhook TEXT NOT NULL,
    check_name TEXT NOT NULL,
    PRIMARY KEY (dataset, webhook, check_name)
);

-- Messages that their webhook has not taken yet. Each webhook gets its own in order.
CREATE TABLE notifications (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    webhook TEXT NOT NULL,
    body TEXT NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0,
    tried_at INTEGER NOT NULL DEFAULT 0
);
