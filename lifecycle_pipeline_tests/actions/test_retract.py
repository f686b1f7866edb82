import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.recovering.batches import batches
from lifecycle_pipeline.actions.recovering.retract import retract
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline_tests.support import add, define, select, write_rows


def test_a_batch_leaves_without_trace_and_can_come_again(store, tmp_path):
    define(store, publish=str(tmp_path / "out"))
    add(store, [("01-01", 1)])
    wrong = write_rows(store, [("01-02", 2), ("01-03", "x")])
    [report] = lp.collect(store, "d", wrong)
    lp.publish(store, "d")
    with pytest.raises(lp.UnconfirmedError, match="1 row will leave"):
        retract(store, "d", report.batch)
    assert [(each.batch, each.rows, each.rejected) for each in batches(store)] == [(1, 1, 0), (2, 1, 1)]
    retract(store, "d", report.batch, yes=True)
    assert [(each.accepted, each.deleted) for each in verify(store)] == [(1, 0)]
    assert select(store, "FROM rejected") == []
    assert len(list(store.home.rglob("*.parquet"))) == 1
    assert not lp.publish(store, "d").written
    assert lp.collect(store, "d", wrong)[0].rows == 1
    with pytest.raises(NotFoundError):
        retract(store, "d", report.batch, yes=True)


def test_a_batch_leaves_a_shared_segment_whose_other_rows_have_aged(store):
    define(store)
    files = [write_rows(store, [(day, value)]) for day, value in [("01-01", 1), ("02-01", 2), ("02-02", 4)]]
    lp.collect(store, "d", files)
    assert verify(store)[0].segments == 1
    lp.run(store, "d", as_of="2024-01-20")
    with pytest.raises(RefusedError, match="1 of the 1 row of batch 1 have left"):
        retract(store, "d", 1, yes=True)
    retract(store, "d", 2, yes=True)
    undo(store, "d")
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(1,), (4,)]
    retract(store, "d", 1, yes=True)
    assert select(store, "SELECT v FROM collected") == [(4,)]
    assert verify(store)[0].accepted == 1


def test_a_grown_file_is_taken_back_from_its_end(store):
    define(store)
    path = write_rows(store, [("01-01", 1)])
    lp.collect(store, "d", path)
    path.write_text(path.read_text() + write_rows(store, [("01-02", 2)]).read_text())
    lp.collect(store, "d", path)
    with pytest.raises(RefusedError, match="Retract batch 2 first"):
        retract(store, "d", 1, yes=True)
    retract(store, "d", 2, yes=True)
    retract(store, "d", 1, yes=True)
    assert lp.collect(store, "d", path)[0].rows == 2


def test_the_plan_says_that_rows_which_later_batches_skipped_leave_too(store):
    define(store, (), input={"overlap": "skip"})
    add(store, [("01-01", 1), ("01-02", 2)])
    add(store, [("01-02", 2), ("01-03", 4)])
    with pytest.raises(lp.UnconfirmedError, match="later batches brought again"):
        retract(store, "d", 1)
