"""Short ways to set up and question load views."""

import threading
from contextlib import contextmanager

import lifecycle_pipeline as lp


def define_view(store, scopes=("hour", "day", "month"), name="n", datasets=("d",), **keys):
    lp.apply(store, {"load_views": {name: {"datasets": list(datasets), "scopes": list(scopes)} | keys}}, yes=True)


def history(store, scope, columns="v_SUM", view="n", dataset="d"):
    """In order of time. A single column gives plain values."""
    rows = lp.sql(store, dataset, f"SELECT {columns} FROM history_{view} WHERE scope = '{scope}' ORDER BY t, 1").rows()
    return [row if len(row) > 1 else row[0] for row in rows]


@contextmanager
def paused_load(store, view="n"):
    """A run in another thread, which has chosen its rows and goes on when the block ends."""
    # Not at the top, as the writer of format 1 imports this module under release 0.1.0.
    from lifecycle_pipeline.engine.summarising import summarise_here

    reading, go_on = threading.Event(), threading.Event()

    def slowly(tasks):
        reading.set()
        go_on.wait()
        return summarise_here(tasks)

    thread = threading.Thread(target=lp.run_view, args=(store, view), kwargs={"summariser": slowly})
    thread.start()
    try:
        assert reading.wait(60)
        yield
    finally:
        go_on.set()
        thread.join()
