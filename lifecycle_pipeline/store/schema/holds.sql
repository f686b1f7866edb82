-- Batches from first_batch on keep their rows on disk, aged or not, until this load view has no more use for them.
-- While a view of the dataset has no row here, nothing is cleaned up and no commit becomes final.
CREATE TABLE holds (
    dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    view TEXT NOT NULL,
    first_batch INTEGER NOT NULL,
    PRIMARY KEY (dataset, view)
);
