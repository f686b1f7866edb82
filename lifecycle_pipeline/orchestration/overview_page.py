"""What the overview shows: an entry for each dataset, worst first."""

from collections.abc import Iterator, Mapping, Sequence

from lifecycle_pipeline.actions.watching.status import WORST_FIRST
from lifecycle_pipeline.model.sizes import counted, size_text
from lifecycle_pipeline.orchestration.charts import badge
from lifecycle_pipeline.orchestration.dataset_page import minute_text, next_cycle_text, state_text
from lifecycle_pipeline.orchestration.facts import Facts
from lifecycle_pipeline.orchestration.links import asset_link, job_link
from lifecycle_pipeline.orchestration.markdown import Metadata, in_page, joined, key_label, shortened, strong, unbroken
from lifecycle_pipeline.orchestration.tiers import details_key, sources_key, tier_key

# No dataset has a capital in its name.
_SUMMARY = "All datasets"
_NAME_CHARACTERS = 24


def overview_page(datasets: Sequence[Facts], unreadable: Mapping[str, str]) -> Metadata:
    page = in_page(_SUMMARY, _summary(datasets, unreadable))
    for name, reason in unreadable.items():
        link = asset_link(shortened(name, _NAME_CHARACTERS), tier_key(name))
        page |= in_page(key_label(name), [joined([badge("error"), link]), strong(reason)])
    for facts in sorted(datasets, key=lambda each: (not each.failing, WORST_FIRST.index(each.status.state), each.name)):
        page |= in_page(key_label(facts.name), _entry(facts))
    return page


def in_trouble(datasets: Sequence[Facts], unreadable: Mapping[str, str]) -> list[str]:
    return [*unreadable, *(each.name for each in datasets if each.failing)]


def _summary(datasets: Sequence[Facts], unreadable: Mapping[str, str]) -> Iterator[object]:
    add = job_link("add one from a file", "init", file="")
    if not datasets and not unreadable:
        yield joined(["There is no dataset yet:", add], " ")
        return
    troubled, total = len(in_trouble(datasets, unreadable)), len(datasets) + len(unreadable)
    size = sum(each.status.bytes for each in datasets)
    trouble = strong(f"{troubled:,} of {total:,} in trouble") if troubled else f"{total:,}, all well"
    yield joined([trouble, unbroken(size_text(size))])
    yield joined([add, any(each.sources for each in datasets) and asset_link("sources", sources_key())])


def _entry(facts: Facts) -> Iterator[object]:
    found = facts.status
    link = asset_link(shortened(facts.name, _NAME_CHARACTERS), details_key(facts.name))
    yield joined([state_text(facts), link, unbroken(size_text(found.bytes))])
    refused = sum(len(source.refused) for source in facts.sources)
    paused = sum(source.status.state == "paused" for source in facts.sources)
    yield facts.failing and strong(f"Failing: {', '.join(facts.failing)}")
    yield refused and strong(f"{counted(refused, 'file')} refused")
    yield paused and f"{counted(paused, 'source')} paused"
    holding = (tier for tier in found.tiers if not (tier.rule and tier.rule.delete))
    yield from (f"{tier.name}: {counted(tier.held.rows, 'row')}" for tier in holding)
    yield facts.last_arrival and f"last rows: {minute_text(facts.last_arrival)}"
    yield found.next_cycle and f"next cycle: {next_cycle_text(found)}"
    yield found.tags and shortened(f"tags: {', '.join(found.tags)}", 80)
