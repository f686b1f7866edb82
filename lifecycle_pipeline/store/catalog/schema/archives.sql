-- Where each archive came from. It has no definition until the commit that empties its source gives it one.
CREATE TABLE archives (
    archive INTEGER PRIMARY KEY REFERENCES datasets ON DELETE CASCADE,
    source TEXT NOT NULL
);
