-- Rows before `until` may have values of this derived field that its expression would no longer give.
CREATE TABLE redefined_fields (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    field TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (dataset, field)
);
