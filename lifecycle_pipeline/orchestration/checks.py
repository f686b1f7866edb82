"""Asset checks: the dataset's on collected, on each child that its rule works, and on the overview that all do."""

from collections.abc import Mapping, Sequence

import dagster as dg

from lifecycle_pipeline.actions.watching.checks import CHECKS
from lifecycle_pipeline.model.advice import Action, Advice
from lifecycle_pipeline.model.resolved import Dataset, child_name
from lifecycle_pipeline.orchestration.facts import Facts
from lifecycle_pipeline.orchestration.links import linked
from lifecycle_pipeline.orchestration.overview_page import in_trouble
from lifecycle_pipeline.orchestration.tiers import overview_key, tier_key

_RULE_WORKS = "rule_works"


def overview_check() -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec("all_well", asset=overview_key(), description="No dataset is in trouble.")


def check_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    rules = [tier_key(dataset.name, child_name(number)) for number in range(1, len(dataset.rules) + 1)]
    return [
        *(dg.AssetCheckSpec(name, asset=tier_key(dataset.name), description=text) for name, text in CHECKS.items()),
        *(dg.AssetCheckSpec(_RULE_WORKS, asset=key, description="The rule is not in error.") for key in rules),
    ]


def evaluations(facts: Facts) -> list[dg.AssetCheckEvaluation]:
    name = facts.name
    found = [_evaluation(tier_key(name), check, *verdict) for check, verdict in facts.checks.items()]
    for number, tier in enumerate(facts.status.tiers):
        if tier.rule:
            cure = ("Remove the cause, then run ", Action("restart", dataset=name, rule=number), ".")
            finding = (f"{tier.error} ", *cure) if tier.error else "It is not in error."
            found.append(_evaluation(tier_key(name, tier.name), _RULE_WORKS, not tier.error, finding))
    return found


def overview_evaluation(datasets: Sequence[Facts], unreadable: Mapping[str, str]) -> dg.AssetCheckEvaluation:
    troubled = in_trouble(datasets, unreadable)
    finding = f"In trouble: {', '.join(troubled)}." if troubled else "No dataset is in trouble."
    return _evaluation(overview_key(), overview_check().name, not troubled, finding)


def as_result(each: dg.AssetCheckEvaluation) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=each.passed, asset_key=each.asset_key, check_name=each.check_name, metadata=each.metadata
    )


def _evaluation(key: dg.AssetKey, name: str, passed: bool, finding: Advice) -> dg.AssetCheckEvaluation:
    return dg.AssetCheckEvaluation(key, name, passed, {"finding": dg.MetadataValue.md(linked(finding))})
