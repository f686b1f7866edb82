"""A definition inferred from a file, ready for `apply`."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lifecycle_pipeline.actions.defining.init_proposal import Proposer, checked
from lifecycle_pipeline.actions.defining.init_text import Proposal, commented
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.formats import decoding
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.sources.named_files import delivered, open_delivered

_LISTS = ("columns", "skip", "missing", "missing_cells", "operations", "allowed", "tags", "indexes", "keys")
_NUMBERS = ("min", "max", "max_rejected", "scale", "drop_at_rule", "unit_rows", "footer_rows", "year", "table")


class ChoiceError(InputError):
    """Each of `choices` would settle it, and is one or more settings as KEY=VALUE."""

    def __init__(self, problem: str, choices: list[list[str]]) -> None:
        flags = (" ".join(f"--set '{setting}'" for setting in choice) for choice in choices)
        super().__init__(problem, f"Run init again with {' or '.join(flags)}.")
        self.choices = choices


def init(file: str | Path, name: str | None = None, settings: Mapping[str, Any] | None = None) -> str:
    """Returns commented YAML. `settings` are keys of the dataset by their path, such as {"input.decimal": ","}."""
    return "\n".join(commented(proposed(file, name, settings))) + "\n"


def proposed(file: str | Path, name: str | None, settings: Mapping[str, Any] | None) -> Proposal:
    delivery, *_ = delivered(file)
    stem = re.sub(r"[^a-z0-9]+", "_", Path(delivery.source).name.partition(".")[0].lower())
    name = name or re.sub(r"^[^a-z]+", "", stem).rstrip("_")[:100] or "data"
    given = _nested(settings or {})
    try:
        bare = {"time_field": "t", "fields": {"t": {"type": "date"}}, "input": {"interval": "1 hour"} | given["input"]}
        encoding = checked(name, bare).input.encoding
        with ExitStack() as opened, decoding():
            return Proposer(open_delivered(delivery, encoding, opened, None), name, given).proposal()
    except AmbiguousError as error:
        raise ChoiceError(f"{delivery.source}: {error.problem}", [each.split("\n") for each in error.choices]) from None
    except InputError as error:
        raise InputError(f"{delivery.source}: {error.problem}", error.next_steps) from None


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """From KEY=VALUE as typed. Signs and patterns are not valid YAML, so only lists and mappings are read as such."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"'{assignment}' has no value.", "Write --set KEY=VALUE, such as input.decimal=,")
        last = key.rpartition(".")[2]
        settings[key] = [part.strip() for part in text.split(",")] if last in _LISTS else text
        listed = text.startswith("[") and text.endswith("]") and last != "parser"
        if listed or re.match(r"\{.*:.*\}$", text) or last in _NUMBERS:
            try:
                settings[key] = YAML(typ="base" if listed else "safe", pure=True).load(text)
            except (YAMLError, ValueError):
                settings[key] = [part.strip() for part in text[1:-1].split(",")] if listed else text
    return settings


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {"input": {}, "fields": {}}
    for path, value in settings.items():
        section, _, rest = path.partition(".")
        field, _, key = rest.rpartition(".")
        if section == "fields" and field:
            given["fields"].setdefault(field, {})[key] = value
        elif section == "input" and rest:
            given["input"][rest] = value
        elif section in ("input", "fields"):
            raise InputError(f"'{path}' is not a key.", "Write input.KEY=VALUE or fields.NAME.KEY=VALUE.")
        elif path == "time_field" and not isinstance(value, str):
            raise InputError("'time_field' takes the name of one column.", "Write time_field=NAME.")
        else:
            given[path] = value
    return given
