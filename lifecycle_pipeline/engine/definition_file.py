"""Definitions from and to YAML, with every complaint placed at its line."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.base import InvalidAt, Location
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.errors import DefinitionError, suggest
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.sources.kinds import checked_source, model_of
from lifecycle_pipeline.sources.secrets import refuse_password_in
from lifecycle_pipeline.sources.stream import with_offered_retention

MAX_FILE_BYTES = 4_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 30
_ADVICE = "Correct it and apply again."
_WITHOUT_VALUE = "It has no value: between { and }, text with a comma needs quotes, and a list needs [ and ]."
_EXPECTED = {"model_type": "keys and values", "dict_type": "keys and values", "tuple_type": "a list, such as [a, b]"}

Problems = Iterable[tuple[Location, str]]


@dataclass(frozen=True)
class Origin:
    """Where definitions were written."""

    name: str = ""
    tree: Any = None

    def error(self, problems: Problems) -> DefinitionError:
        lines = [f"{self._place(at)}{_path(at)}{': ' if at else ''}{text}" for at, text in problems]
        return DefinitionError("\n".join(lines[:50]), _ADVICE)

    def _place(self, location: Location) -> str:
        node, line = self.tree, None
        for depth, step in enumerate(location):
            if isinstance(node, CommentedMap) and (keys := [key for key in node if str(key) == str(step)]):
                # A key that came in by a merge (<<) has no line of its own.
                line, node = (node.lc.data or {}).get(keys[0], [line])[0], node[keys[0]]
            elif isinstance(node, CommentedSeq) and isinstance(step, int) and step < len(node):
                line, node = node.lc.item(step)[0], node[step]
            elif depth < 2:
                return "in the catalog, " if self.name and len(location) > 1 else self.name and f"{self.name}: "
            else:
                break
        return f"{self.name}:{(line or 0) + 1}: " if self.name else ""


def _path(location: Location) -> str:
    """Items count from 1, as rules do."""
    return ".".join(str(step + 1) if isinstance(step, int) else step for step in location)


def read_file(path: Path) -> tuple[Definitions, Origin]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DefinitionError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    return read_text(content, str(path), path.absolute().parent)


def read_text(content: str | bytes, name: str, folder: Path) -> tuple[Definitions, Origin]:
    """Relative paths in it count from `folder`."""
    if len(content) > MAX_FILE_BYTES:
        raise DefinitionError(f"{name} is larger than the limit of {MAX_FILE_BYTES:,} bytes.", "Split it up.")
    yaml = YAML()
    yaml.max_depth = MAX_DEPTH
    try:
        origin = Origin(name, yaml.load(content))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        advice = "Indent with spaces, not tabs." if "'\\t'" in cause else _ADVICE
        raise DefinitionError(f"{name}:{line}: this is not valid YAML: {cause}", advice) from None
    except ReaderError as error:
        problem = f"{name} is not UTF-8 text: character {error.position + 1:,} cannot be read."
        raise DefinitionError(problem, "Save it as UTF-8.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise DefinitionError(f"{name}: this is not valid YAML: {error}", _ADVICE) from None
    if origin.tree is None:
        raise DefinitionError(
            f"{name} is empty.", (Action("init", file="FILE", name="NAME"), " gives a definition to start from.")
        )
    return from_mapping(origin.tree, folder, origin), origin


def from_mapping(written: Mapping[str, Any], folder: Path, origin: Origin | None = None) -> Definitions:
    origin = origin or Origin()
    try:
        definitions = Definitions.model_validate(_plain(written, iter(range(MAX_VALUES))))
    except ValidationError as error:
        raise origin.error(explain(error)) from None
    except InvalidAt as problem:
        raise origin.error([((), str(problem))]) from None
    datasets = {name: _anchored(name, each, folder, origin) for name, each in definitions.datasets.items()}
    return definitions.model_copy(update={"datasets": datasets})


def _anchored(name: str, dataset: DatasetDefinition, folder: Path, origin: Origin) -> DatasetDefinition:
    """With its sources checked, and its paths made independent of where a command runs."""
    sources: list[dict[str, JsonValue]] = []
    for index, source in enumerate(dataset.sources):
        at = ("datasets", name, "sources", index)
        try:
            sources.append(checked_source(source, folder, sources))
        except ValidationError as error:
            raise origin.error(((*at, *inner), text) for inner, text in explain(error, model_of(source))) from None
        except InvalidAt as problem:
            raise origin.error([((*at, *problem.location), str(problem))]) from None

    def target(place: str | None, *at: str) -> str | None:
        try:
            return place and (refuse_password_in(place) if "://" in place else str(folder / expanded(place)))
        except ValueError as problem:
            raise origin.error([(("datasets", name, *at), str(problem))]) from None

    keep_raw = {
        key: entry.model_copy(update={"to": target(entry.to, "keep_raw", key, "to")})
        for key, entry in dataset.keep_raw.items()
    }
    anchored = {"sources": tuple(sources), "publish": target(dataset.publish, "publish"), "keep_raw": keep_raw}
    return with_offered_retention(dataset.model_copy(update=anchored))


def _plain(node: Any, budget: Iterator[int], depth: int = 0) -> Any:
    """Copies the tree with its aliases spelled out, which is where a few lines can become billions of values."""
    if next(budget, None) is None or depth > MAX_DEPTH:
        raise InvalidAt(f"with its aliases spelled out, it passes {MAX_VALUES:,} values or {MAX_DEPTH} levels")
    if isinstance(node, Mapping):
        return {str(key): _plain(value, budget, depth + 1) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_plain(value, budget, depth + 1) for value in node]
    return node.isoformat() if isinstance(node, date) else node


def explain(error: ValidationError, root: type[BaseModel] = Definitions) -> Problems:
    for detail in error.errors():
        if detail["type"] == "too_short" and detail["input"]:  # only because its items were refused
            continue
        at: Location = tuple(step for step in detail["loc"] if step not in ("(rule)", "(name)", "[key]"))
        cause = detail.get("ctx", {}).get("error")
        yield (*at, *(cause.location if isinstance(cause, InvalidAt) else ())), _sentence(detail, at, root)


def _sentence(detail: ErrorDetails, at: Location, root: type[BaseModel]) -> str:
    if detail["type"] == "extra_forbidden":
        hint = _WITHOUT_VALUE if detail["input"] is None else suggest(str(at[-1]), _keys_at(root, at[:-1]))
        return f"unknown key '{at[-1]}'. {hint}"
    if detail["type"] == "too_short":
        return "it cannot be empty"
    if detail["type"] == "missing":
        return f"the key '{at[-1]}' is required"
    if expected := _EXPECTED.get(detail["type"]):
        return f"expected {expected}"
    if detail["type"] == "literal_error":
        return f"'{detail['input']}' is not one of {detail['ctx']['expected']}"
    return detail["msg"].removeprefix("Value error, ")


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for step in location:
        if field := model.model_fields.get(str(step)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


class _Quoting(SafeRepresenter):
    """Many tools still read YAML 1.1, where on, NO and 17:30 are no text."""

    def represent_text(self, text: str) -> Any:
        tag = "tag:yaml.org,2002:str"
        is_text = VersionedResolver(version=(1, 1)).resolve(ScalarNode, text, (True, False)) == tag
        return self.represent_scalar(tag, text, style=None if is_text else "'")


_Quoting.add_representer(str, _Quoting.represent_text)


def dumped(value: Any, *, one_line: bool = False) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Quoting
    yaml.default_flow_style, yaml.width = one_line or None, 1_000_000
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, text)
    return text.getvalue()


def to_yaml(definitions: Definitions) -> str:
    return dumped(definitions.model_dump(mode="json", exclude_defaults=True))
