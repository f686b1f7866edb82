"""Input past each stated limit is refused by name, in a process that may have 2 GB."""

import gzip
import json
import resource
import time

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak import tally
from lifecycle_pipeline_tests.soak.forking import forking
from lifecycle_pipeline_tests.support import define

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))
TOO_MUCH = {
    "line.csv": lambda: b"t,v\n2024-01-01," + b"1" * 40_000_000,
    "columns.csv": lambda: b"t" + b",v" * 200_000 + b"\n",
    "keys.jsonl": lambda: json.dumps(dict.fromkeys(map(str, range(200_000)), 1)).encode(),
    "nesting.json": lambda: b"[" * 1_000_000,
    "unpacked.csv.gz": lambda: gzip.compress(b"t,v\n") + gzip.compress(b"2024-01-01,1\n" * 1_000_000) * 300,
    "aliases.yaml": ALIASES.encode,
    "nesting.yaml": lambda: b"a: " + b"[" * 100_000,
    "size.yaml": lambda: b"#" * 5_000_000,
}


def offer_all(home, paths):
    resource.setrlimit(resource.RLIMIT_DATA, (2_000_000_000, 2_000_000_000))
    store, spent = lp.Store(home), {}
    for path in paths:
        began = time.process_time()
        with pytest.raises(lp.LifecycleError, match=r"limit|aliases|depth"):
            lp.apply(store, path) if path.suffix == ".yaml" else lp.collect(store, "d", path)
        spent[f"{path.name} CPU ms"] = round(1000 * (time.process_time() - began))
    tally("files past a limit, refused", **spent)


@pytest.mark.server
def test_each_is_refused_and_nothing_is_kept(store, tmp_path):
    define(store)
    for name, content in TOO_MUCH.items():
        (tmp_path / name).write_bytes(content())
    process = forking().Process(target=offer_all, args=(store.home, [tmp_path / name for name in TOO_MUCH]))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert lp.status(store)[0].accepted == 0
