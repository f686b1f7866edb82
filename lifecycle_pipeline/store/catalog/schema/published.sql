-- The files that publish has written. home is where the store was then: a copy of it must leave them alone.
CREATE TABLE published (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    target TEXT NOT NULL,
    file TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    home TEXT NOT NULL,
    PRIMARY KEY (dataset, target, file)
);
