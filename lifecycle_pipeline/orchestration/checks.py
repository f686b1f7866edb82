"""Asset checks: the dataset's on collected, and on each child that its rule is not in error."""

import dagster as dg

from lifecycle_pipeline.actions.watching.checks import CHECKS, checks_of
from lifecycle_pipeline.actions.watching.status import DatasetStatus
from lifecycle_pipeline.model.resolved import Dataset, child_name
from lifecycle_pipeline.orchestration.markdown import prose
from lifecycle_pipeline.orchestration.tiers import tier_key
from lifecycle_pipeline.store.home import Store

_RULE_WORKS = "rule_works"


def check_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    rules = [tier_key(dataset.name, child_name(number)) for number in range(1, len(dataset.rules) + 1)]
    return [
        *(dg.AssetCheckSpec(name, asset=tier_key(dataset.name), description=text) for name, text in CHECKS.items()),
        *(dg.AssetCheckSpec(_RULE_WORKS, asset=key, description="The rule is not in error.") for key in rules),
    ]


def evaluations(store: Store, found: DatasetStatus) -> list[dg.AssetCheckEvaluation]:
    def evaluation(key: dg.AssetKey, name: str, passed: bool, message: str) -> dg.AssetCheckEvaluation:
        return dg.AssetCheckEvaluation(key, name, passed, {"finding": prose(message)})

    name = found.dataset.name
    return [
        *(evaluation(tier_key(name), each.name, each.passed, each.message) for each in checks_of(store, found)),
        *(
            evaluation(tier_key(name, tier.name), _RULE_WORKS, not tier.error, tier.error or "It is not in error.")
            for tier in found.tiers
            if tier.rule
        ),
    ]
