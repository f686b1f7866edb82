"""Paged services that list their newest rows first, and gain rows that share a time with collected ones."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, SOURCE_ADDRESS, Midway, Step, Story, poll
from lifecycle_pipeline_tests.sources import services
from lifecycle_pipeline_tests.support import definitions

# What each stage adds, as (minute, v).
_STAGES = [[(1, 1), (2, 2), (2, 4), (3, 8), (4, 16)], [(4, 32), (5, 64), (5, 128), (6, 256)]]


def _service(kind, stage):
    added = [(f"2024-04-20 10:0{minute}:00", v) for each in _STAGES[: stage + 1] for minute, v in each]
    if kind != "http":
        return services.NETWORKS[kind][0](services.posted(v, t, post="p1" if v in (4, 64) else None) for t, v in added)
    service = services.Service({"t": t, "k": "a", "v": v} for t, v in added)
    service.newest_first = True
    return service


@contextmanager
def _stand_ins(kind, folder):
    with ExitStack() as running:
        yield [running.enter_context(services.serving(_service(kind, stage))).url for stage in range(len(_STAGES))]


def _create(kind, store):
    if kind == "http":
        source = {"kind": kind, "url": f"{SOURCE_ADDRESS}/rows?api_key=${{SERVICE_TOKEN}}", "rows": "result.items"}
        lp.apply(store, definitions(fields=FIELDS, sources=[source | {"cursor_parameter": "since", "late_rows": 0}]))
    else:
        # The stories add up the field v.
        likes = {"v": FIELDS["v"] | {"from": "LIKES"}}
        lp.apply(store, services.network_dataset(kind, SOURCE_ADDRESS, fields=likes))


def _poll(store):
    with patch.dict("os.environ", SERVICE_TOKEN=services.TOKEN):
        poll(store)


def _story(kind):
    steps = [
        Step("create", partial(_create, kind), 0),
        Step("read", _poll, 31, Midway.SOME_ROWS),
        Step("read on", _poll, 511, Midway.SOME_ROWS, stage=1),
    ]
    sizes = {
        "lifecycle_pipeline.sources.http_polling.ROWS_PER_BATCH": 1,
        "lifecycle_pipeline.actions.collecting.commits._MOST_WAITING": 1,
    }
    return Story(steps, servers=partial(_stand_ins, kind), sizes=sizes)


HTTP, FACEBOOK, TWITTER, YOUTUBE = map(_story, ("http", "facebook", "twitter", "youtube"))
