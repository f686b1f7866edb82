"""What the asset `sources` shows: each source of any kind with its state, lag and last error, worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.charts import badge
from lifecycle_pipeline.orchestration.facts import Facts, SourceFacts
from lifecycle_pipeline.orchestration.links import asset_link, job_link, linked
from lifecycle_pipeline.orchestration.markdown import Markup, Metadata, in_page, joined, key_label, shortened, strong
from lifecycle_pipeline.orchestration.tiers import details_key

_WORST_FIRST = ("failing", "paused", "behind", "new", "current")
_REFUSED_SHOWN = 3


def sources_page(datasets: Sequence[Facts]) -> Metadata:
    numbered = [(number, each) for facts in datasets for number, each in enumerate(facts.sources, start=1)]
    page: Metadata = {}
    for number, source in sorted(numbered, key=lambda each: _WORST_FIRST.index(each[1].status.state)):
        name = source.status.dataset
        page |= in_page(f"{key_label(name)} #{number}", source_lines(source, asset_link("dataset", details_key(name))))
    states = Counter(each.status.state for _, each in numbered)
    return page | {state: states[state] for state in ("failing", "paused", "behind")}


def source_lines(source: SourceFacts, *links: Markup) -> Iterator[object]:
    status = source.status
    about = {"dataset": status.dataset, "source": status.source}
    is_resting = status.state == "paused" or status.next_try
    yield joined([badge(status.state), shortened(status.source)])
    since = f", last caught up at {_clock(status.caught_up)}" if status.caught_up else ""
    yield f"Lag: {status.lag or 'not known'}{since}"
    if source.stop:
        yield strong(source.stop.problem)
        yield linked(source.stop.advice, **about)
    elif status.last_error_at and (status.failures or not source.refused):
        yield f"Last error, at {_clock(status.last_error_at)}: {shortened(status.last_error or '')}"
    if status.next_try and status.state != "paused":
        yield f"Next try at {_clock(status.next_try)}"
    for file, reason in list(source.refused.items())[:_REFUSED_SHOWN]:
        yield joined([strong(f"Refused {file}:"), shortened(reason.splitlines()[0])], " ")
    if len(source.refused) > _REFUSED_SHOWN:
        yield f"… and {counted(len(source.refused) - _REFUSED_SHOWN, 'more file')}."
    yield joined(
        [
            *links,
            is_resting and job_link("resume_source", "resume_source", **about),
            status.state != "paused" and job_link("pause_source", "pause_source", **about),
            # With a choice, it reads the refused files again, and its run names the cures.
            source.refused and job_link("collect again", "collect", dataset=status.dataset, overlap="refuse"),
        ]
    )


def _clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
