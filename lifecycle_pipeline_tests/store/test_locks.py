from lifecycle_pipeline.store.locks import Lock


def test_a_lock_tells_only_what_its_holder_does_now(store):
    lock = Lock(store, "d", "work")
    with lock.exclusive("a long description of earlier work"):
        lock.describe("less")
        assert lock.activity().description.startswith("less (process")
    assert lock.activity() is None
    with lock.exclusive("more"):
        assert lock.activity().description.startswith("more (process")
