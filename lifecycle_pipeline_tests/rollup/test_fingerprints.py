import itertools

import polars as pl

from lifecycle_pipeline.rollup.fingerprints import fingerprints

ROWS = pl.DataFrame(list(itertools.product([0, 1, None], repeat=7)), orient="row", infer_schema_length=None)


def test_the_same_values_in_other_columns_make_another_row():
    assert fingerprints(ROWS.get_columns()).n_unique() == ROWS.height


def test_an_empty_column_at_the_end_changes_nothing():
    assert fingerprints(ROWS.with_columns(added=None).get_columns()).equals(fingerprints(ROWS.get_columns()))
