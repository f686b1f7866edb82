-- The files that publish has written. home is where the store was then: a copy of it must leave them alone.
CREATE TABLE published (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    target TEXT NOT NULL,
    file TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    home TEXT NOT NULL,
    PRIMARY KEY (dataset, target, file)
);

-- Why the latest publishing to the place in a dataset's definition failed, if it did.
CREATE TABLE publish_failures (
    dataset INTEGER PRIMARY KEY REFERENCES datasets ON DELETE CASCADE,
    target TEXT NOT NULL,
    problem TEXT NOT NULL
);
