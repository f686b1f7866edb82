"""Removing a definition that nothing uses."""

from lifecycle_pipeline.actions.confirmation import Answer
from lifecycle_pipeline.actions.defining.apply import ChangePlan, change
from lifecycle_pipeline.actions.defining.usages import definition_usages, kind_named
from lifecycle_pipeline.model.definitions import SINGULAR, Definitions
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError, suggest
from lifecycle_pipeline.store.home import Store


def remove(store: Store, kind: str, name: str, *, yes: Answer = False) -> ChangePlan:
    """`kind` is tag, rule, strategy, dataset or load view. A dataset's rows and files go with it, for good."""
    section = kind_named(kind)
    singular = SINGULAR[section]

    def without_it(current: Definitions) -> Definitions:
        if users := [each.user for each in definition_usages(current) if (each.kind, each.name) == (singular, name)]:
            problem = f"The {singular} '{name}' is used by {', '.join(dict.fromkeys(users))}."
            raise RefusedError(problem, "Change or remove what uses it first.")
        kept = current.section(section)
        if kept.pop(name, None) is None:
            raise NotFoundError(f"There is no {singular} '{name}'.", suggest(name, kept))
        return current.model_copy(update={section: kept})

    return change(store, without_it, yes=yes)
