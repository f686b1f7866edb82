"""A dataset's actions, each as a link to a launchpad that has the dataset and its current values."""

from lifecycle_pipeline.engine.definition_file import to_yaml
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.orchestration.facts import Facts
from lifecycle_pipeline.orchestration.links import job_link
from lifecycle_pipeline.orchestration.markdown import Markup
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store


def action_links(store: Store, facts: Facts) -> dict[str, list[object]]:
    """By what they are for. One that cannot apply as things are is falsy."""
    dataset, definition = facts.status.dataset, facts.status.dataset.definition
    strategy = {"strategy": definition.strategy} if definition.strategy else {}

    def job(name: str, text: str = "", **config: object) -> Markup:
        return job_link(text or name, name, dataset=dataset.name, **config)

    return {
        "run_it": [
            dataset.rules and job("deactivate" if dataset.active else "activate"),
            dataset.active and job("run_cycle"),
            dataset.rules and job("show_plan"),
            job("collect", files=[]),
            definition.publish and job("publish"),
            job("verify"),
        ],
        "change_it": [
            job("assign_strategy", **strategy, time_field=definition.time_field, timezone=definition.timezone),
            job("set_tags", tags=list(definition.tags)),
            job("set_indexes", fields=list(definition.indexed_fields)),
            job("rename_field", field="", to=""),
            job("remove_field", field=""),
        ],
        "definition": [job_link("edit it as YAML", "apply_definitions", yaml=_as_yaml(store, dataset))],
        "rule_fields": [
            *(
                job("set_rule_fields", f"set for rule {number}", rule=number, fields=definition.fields_at(number))
                for number, rule in enumerate(dataset.rules, start=1)
                if rule.aggregate
            ),
            any(field.drop_at_rule for field in definition.fields.values()) and job("reset_rule_fields"),
        ],
        "take_back": [
            facts.undo_until and job("undo"),
            dataset.rules and job("cycles"),
            facts.last_batch and job("retract", batch=facts.last_batch),
            job("batches"),
            job("erase", where=None, start=None, end=None),
            job("free_space"),
        ],
        "end_it": [
            dataset.rules and job("unassign_and_archive"),
            dataset.rules and job("unassign_and_delete"),
            job_link("remove", "remove", kind="dataset", name=dataset.name),
            job_link("show_usages", "show_usages", name=dataset.name),
        ],
    }


def _as_yaml(store: Store, dataset: Dataset) -> str:
    """With its strategy, and the rules that this names."""
    stored = catalog.definitions.read(store, only_dataset=dataset.name)
    strategies = {name: each for name, each in stored.strategies.items() if name == dataset.definition.strategy}
    rules = {name: rule for name, rule in stored.rules.items() if any(name in s.rules for s in strategies.values())}
    return to_yaml(Definitions(rules=rules, strategies=strategies, datasets=stored.datasets))
