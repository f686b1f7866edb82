"""A definition inferred from a file, ready for `apply`."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from lifecycle_pipeline.actions.defining.init_text import Trial, commented
from lifecycle_pipeline.engine.definition_file import from_mapping
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.model.input import InputOptions
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.structures import DURATION, STRUCTURES, TIME
from lifecycle_pipeline.reading.columns import METRIC_COLUMNS, Columns, folded
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.encoding import WESTERN
from lifecycle_pipeline.reading.formats import decoding, reader_for
from lifecycle_pipeline.reading.inference import (
    NUMBER_OPERATIONS,
    Proposal,
    Survey,
    check_has_header,
    placeholders,
    propose,
    survey,
    times_among_words,
    unit_rows,
    usual_step,
)
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.sources.named_files import delivered, open_delivered

_LISTS = ("columns", "skip", "missing", "operations", "allowed", "tags", "indexes", "keys")


def init(file: str | Path, name: str | None = None, settings: Mapping[str, Any] | None = None) -> str:
    """Returns commented YAML. `settings` are keys of the dataset by their path, such as {"input.decimal": ","}."""
    delivery, *_ = delivered(file)
    stem = re.sub(r"[^a-z0-9]+", "_", Path(delivery.source).name.partition(".")[0].lower())
    name = name or re.sub(r"^[^a-z]+", "", stem).rstrip("_")[:100] or "data"
    given = _nested(settings or {})
    try:
        options = _checked(
            name, {"time_field": "t", "fields": {"t": {"type": "date"}}, "input": given.get("input")}
        ).input
        with ExitStack() as opened, decoding():
            return _inferred(open_delivered(delivery, options.encoding, opened, None), Columns(options), name, given)
    except AmbiguousError as error:
        choices = " or ".join(f"--set '{choice}'" for choice in error.choices)
        raise InputError(f"{delivery.source}: {error.problem}", f"Run init again with {choices}.") from None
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
        if (
            listed
            or re.match(r"\{.*:.*\}$", text)
            or last in ("min", "max", "max_rejected", "scale", "drop_at_rule", "unit_rows")
        ):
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


def _checked(name: str, written: Mapping[str, Any]) -> DatasetDefinition:
    try:
        return from_mapping({"datasets": {name: written}}, Path.cwd()).datasets[name]
    except DefinitionError as error:
        raise DefinitionError(error.problem, "Correct it with --name or --set.") from None


def _inferred(content: Content, columns: Columns, name: str, given: dict[str, Any]) -> str:
    reader = reader_for(content, columns)
    if "unit_rows" not in given["input"] and (count := unit_rows(reader, columns)):
        return _with_option(content, name, given, unit_rows=count)
    found = survey(reader, columns)
    if time := times_among_words(found.profiles):
        found = survey(reader, columns, time)
    if "missing" not in given["input"] and (words := placeholders(found)):
        return _with_option(content, name, given, missing=words)
    if reader.untyped and "time_field" not in given:
        check_has_header(found)
    if not found.rows:
        advice = "Give a file with some rows in it."
        if found.has_rows_of_other_width:
            advice = "If its header does not fit its rows, name their columns with --set input.columns=NAME,NAME."
        raise InputError(f"It has no rows that can be read. {found.first_unreadable}".rstrip(), advice)
    if structure := given.get("structure") or _structure_of(found):
        proposal, head = Proposal(TIME, {}, {}, []), {"structure": structure}
    else:
        metrics = _take_metrics(found, columns) if given.get("layout") == "vertical" else {}
        proposal = propose(found, time_field=given.get("time_field"), given=given["fields"])
        proposal.fields |= metrics
        head = {"time_field": proposal.time_field}
    fields = proposal.fields | {
        each: _merged(proposal.fields.get(each, {}), keys) for each, keys in given["fields"].items()
    }
    options = ({"skip": proposal.skip} if proposal.skip else {}) | given["input"]
    is_date = fields.get(proposal.time_field, {}).get("type") == "date"
    written = head | ({} if is_date else {"timezone": "UTC"}) | given | {"input": options, "fields": fields}
    if written.get("timezone", "UTC") != "UTC":
        options.setdefault("timezone", written["timezone"])
    if "timezone" not in options:
        _check_header_names_no_zone(proposal.time_field)
    trial = _tried(content, name, written)
    if trial.conversion.marks.found == {","}:
        options.setdefault("decimal", ",")
    for each, pattern in trial.conversion.orders.patterns.items():
        fields.setdefault(each, {}).setdefault("format", pattern)
    if trial.conversion.orders.patterns and _tried(content, name, written).causes.total() > trial.causes.total():
        # Not all dates have the first one's pattern, as where midnight is written without a time.
        for each in trial.conversion.orders.patterns:
            del fields[each]["format"]
    return "\n".join(commented(name, written, proposal.remarks, trial)) + "\n"


def _check_header_names_no_zone(column: str) -> None:
    """Windows' performance logs have local times. The offset in their header does not outlast a clock change."""
    stated = re.fullmatch(r"\(PDH-[CT]SV 4\.0\) \((.*)\)\(-?[0-9]{1,3}\)", column)
    if stated and stated[1] != "Coordinated Universal Time":
        raise InputError(f"Its times are in {stated[1]}.", "Name that zone, as in --set input.timezone=Europe/London.")


def _with_option(content: Content, name: str, given: dict[str, Any], **option: Any) -> str:
    options = InputOptions.model_validate(given["input"] | option)
    return _inferred(content, Columns(options), name, given | {"input": given["input"] | option})


def _merged(inferred: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What was inferred for another type does not hold for the one that is given."""
    same = given.get("type", inferred.get("type")) == inferred.get("type")
    return {key: value for key, value in inferred.items() if same or key == "from"} | given


def _structure_of(found: Survey) -> str | None:
    names = {name.upper() for name in found.profiles}
    metric = next((each for name, each in found.profiles.items() if name.upper() in METRIC_COLUMNS), None)
    if metric is None or not names >= {TIME, DURATION, "VALUE"}:
        return None
    delivered = set(metric.distinct.str.to_uppercase())
    vertical = [each for each in STRUCTURES if each.layout == "vertical" and names & {each.subject, "SYSNM"}]
    best = max(vertical, key=lambda each: len(delivered & {known.name for known in each.metrics}), default=None)
    return best.name if best else None


def _take_metrics(found: Survey, columns: Columns) -> dict[str, dict[str, Any]]:
    options, by_folded = columns.options, {folded(name): name for name in found.profiles}
    wanted = map(folded, [options.metric_column] if options.metric_column else METRIC_COLUMNS)
    metric = next((by_folded[name] for name in wanted if name in by_folded), None)
    if metric is None or folded(options.value_column) not in by_folded:
        raise InputError(
            "The vertical layout needs a column that names the metric, and one with its value.",
            "Name them with --set input.metric_column=NAME --set input.value_column=NAME.",
        )
    del found.profiles[by_folded[folded(options.value_column)]]
    return {
        name: {"type": "float", "operations": list(NUMBER_OPERATIONS)} for name in found.profiles.pop(metric).distinct
    }


def _tried(content: Content, name: str, written: Mapping[str, Any]) -> Trial:
    definition = _checked(name, written)
    numbers = {field: number for number, field in enumerate(definition.fields, start=1)}
    dataset = Dataset(0, name, definition, (), {}, numbers, len(numbers), False)
    trial = Trial(
        Conversion(dataset, reader_for(content, Columns(definition.input, definition))),
        assumed_western=content.delivered_encoding == WESTERN and not definition.input.encoding,
        step=DAY if dataset.time.type == "date" else None,
    )
    for typed in trial.conversion:
        trial.causes.update(dict(typed.rejected["cause"].value_counts().rows()))
        trial.rows += typed.rows.height
        if typed.rows.height and trial.step is None:
            trial.step = usual_step(typed.rows.select(instants(dataset.time)).to_series())
    return trial
