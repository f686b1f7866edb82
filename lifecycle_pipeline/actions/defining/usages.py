"""What uses a tag, rule, strategy, dataset or field."""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle_pipeline.actions.defining.expressions import sql_naming
from lifecycle_pipeline.model.definitions import SINGULAR, Definitions, Kind
from lifecycle_pipeline.model.errors import InputError, NotFoundError, suggest
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset, resolve
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class Usage:
    kind: str
    name: str
    used_by_kind: str
    used_by: str
    how: str

    @property
    def user(self) -> str:
        return f"{self.used_by_kind} '{self.used_by}'"

    def __str__(self) -> str:
        return f"{self.kind} '{self.name}' is used by {self.user}: {self.how}"


def usages(store: Store, name: str | None = None, *, kind: str | None = None, field: str | None = None) -> list[Usage]:
    """The users of whatever has this name, or of everything. A dataset is also listed where it is the user.

    With `field`, the users of that field of the dataset.
    """
    if name is not None and field is None and "." in name and kind in (None, "field"):
        dataset, _, rest = name.partition(".")
        name, field = (dataset, rest) if dataset in catalog.definitions.read(store).datasets else (name, None)
    if field is not None or kind == "field":
        if name is None or field is None:
            raise InputError("A field belongs to one dataset.", "Name both, as DATASET.FIELD.")
        resolved = load_dataset(store, name)
        return field_usages(resolved, known_field(resolved, field))
    with store.transaction(read_only=True):
        definitions = catalog.definitions.read(store)
        kinds = list(SINGULAR) if kind is None else [kind_named(kind)]
        found = [each for each in definition_usages(definitions) if kind_named(each.kind) in kinds]
        if name is None:
            return found
        names = [known for each in kinds for known in definitions.section(each)] + [each.name for each in found]
        if name not in names:
            raise NotFoundError(
                f"There is no {SINGULAR[kinds[0]] if kind else 'definition'} '{name}'.", suggest(name, names)
            )
        own = [each for each in found if each.name == name]
        if "datasets" not in kinds or name not in definitions.datasets:
            return own
        resolved = resolve(store, definitions, name)
    uses = [each for each in definition_usages(definitions) if (each.used_by_kind, each.used_by) == ("dataset", name)]
    of_fields = [each for field in resolved.columns for each in field_usages(resolved, field)]
    return list(dict.fromkeys([*own, *uses, *of_fields]))


def kind_named(word: str) -> Kind:
    """In the singular or plural, and with a space, - or _."""
    plain = word.strip().lower().replace("-", " ").replace("_", " ")
    for kind, singular in SINGULAR.items():
        if plain in (singular, kind.replace("_", " "), singular.removeprefix("load ")):
            return kind
    raise InputError(f"'{word}' is not a kind of definition.", suggest(word, SINGULAR.values()))


def known_field(dataset: Dataset, field: str) -> str:
    if field not in dataset.columns:
        raise NotFoundError(f"'{dataset.name}' has no field '{field}'.", suggest(field, dataset.columns))
    return field


def definition_usages(definitions: Definitions) -> Iterator[Usage]:
    for name, strategy in definitions.strategies.items():
        for number, rule in enumerate(strategy.rules, start=1):
            if isinstance(rule, str):
                yield Usage("rule", rule, "strategy", name, f"as rule {number}")
    for name, dataset in definitions.datasets.items():
        if dataset.strategy is not None:
            yield Usage("strategy", dataset.strategy, "dataset", name, "as its strategy")
            for number, rule in enumerate(definitions.strategies[dataset.strategy].rules, start=1):
                if isinstance(rule, str):
                    yield Usage("rule", rule, "dataset", name, f"as rule {number} of '{dataset.strategy}'")
        yield from (Usage("tag", tag, "dataset", name, "as a tag") for tag in dataset.tags)
    for name, view in definitions.load_views.items():
        for used in view.datasets:
            yield Usage("dataset", used, "load view", name, f"loaded by {', '.join(view.scopes)}")


def field_usages(dataset: Dataset, field: str) -> list[Usage]:
    definition = dataset.definition
    roles = {
        "its time field": field == definition.time_field,
        "its weight field": field == definition.weight_field,
        "a key of its records": field in definition.keys,
        "an index": field in definition.indexed_fields,
    }
    users = [("dataset", dataset.name, f"as {role}") for role, has in roles.items() if has]
    users += [("dataset", dataset.name, f"in {'.'.join(place)}") for place in sql_naming(dataset, field)]
    users += [("tier", child.name, _part_in(child.layout, field)) for child in dataset.children]
    for view, scopes in dataset.histories.items():
        users += [("load view", view, _part_in(table.layout, field)) for table in list(scopes.values())[:1]]
    if definition.publish:
        users.append(("published copy", definition.publish, _part_in(dataset.layout("all"), field)))
    return [Usage("field", f"{dataset.name}.{field}", *user) for user in users if user[2]]


def _part_in(layout: Layout, field: str) -> str:
    parts = ["a key" for key in (layout.time, *layout.keys) if key.name == field]
    parts += [f"{result.name} ({result.operation})" for result in layout.results if result.column.name == field]
    if not parts and field in (column.name for column in layout.inputs):
        parts = ["the weight"]
    return f"as {', '.join(parts)}" if parts else ""
