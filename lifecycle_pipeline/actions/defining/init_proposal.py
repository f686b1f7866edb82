"""From a file to a definition: its time, then its columns one by one, then what its rows show together."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lifecycle_pipeline.actions.defining.init_fields import Draft, Head, head_of, missing_words, survey
from lifecycle_pipeline.actions.defining.init_formats import Format, known_format
from lifecycle_pipeline.actions.defining.init_shape import RAW_ONLY, Shape
from lifecycle_pipeline.actions.defining.init_text import Proposal
from lifecycle_pipeline.actions.defining.init_time import Time, check_names_no_zone, chosen_time
from lifecycle_pipeline.actions.defining.init_trial import Trial, tried
from lifecycle_pipeline.engine.definition_file import from_mapping
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.model.input import InputOptions
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted, listed_causes
from lifecycle_pipeline.model.structures import DURATION, STRUCTURES, TIME
from lifecycle_pipeline.reading import names
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.columns import METRIC_COLUMNS, Columns, folded, is_unnamed
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.encoding import WESTERN
from lifecycle_pipeline.reading.formats import reader_for
from lifecycle_pipeline.reading.header import is_unit_row
from lifecycle_pipeline.reading.profiles import Profile, Role
from lifecycle_pipeline.reading.settling import AmbiguousError

_UNITS = {DAY: "day", HOUR: "hour", MINUTE: "minute", 1_000_000: "second"}
_ADVICE = {
    RejectKind.OTHER_WIDTH: "If its header does not fit its rows, name them with --set input.columns=NAME,NAME.",
    RejectKind.ENCODING: "Run init again with --set input.encoding=NAME.",
}
_REMARKS = {
    Role.ID: "a code, so a key and not a metric",
    Role.QUOTED: "written as text, so a key; for a metric, make it a float",
    Role.EMPTY: "has no values in this file, so check its type",
    Role.PROSE: f"free text: {RAW_ONLY}",
    Role.OF_ONE_ROW: f"differs from row to row: {RAW_ONLY}",
    Role.PART_OF_DATE: f"part of a date: {RAW_ONLY}",
}


def checked(name: str, written: Mapping[str, Any]) -> DatasetDefinition:
    try:
        return from_mapping({"datasets": {name: written}}, Path.cwd()).datasets[name]
    except DefinitionError as error:
        raise DefinitionError(error.problem, "Correct it with --name or --set.") from None


class Proposer:
    """`given` are the keys that the user has set."""

    def __init__(self, content: Content, name: str, given: dict[str, Any]) -> None:
        self._content, self._name, self._given = content, name, given
        is_told = given["input"].keys() & {"parser", "columns", "delimiter"}
        self._format = (None if is_told else known_format(content)) or Format("", {})
        self._options: dict[str, Any] = self._format.options | given["input"]
        # Until the length of the intervals is known, their ends are read as they stand.
        self._are_ends = self._options.get("time_marks") == "end" and "interval" not in self._options
        if self._are_ends:
            del self._options["time_marks"]
        self._draft, self._head = Draft(), dict[str, Any]()
        self._time_notes: list[str] = []

    def proposal(self) -> Proposal:
        head = self._first_rows()
        if structure := self._given.get("structure") or _structure_of(head):
            self._head = {"structure": structure}
            time = Time([TIME], {})
        else:
            time = self._draft_fields(head)
        if self._written().get("timezone", "UTC") != "UTC":
            self._options.setdefault("timezone", self._given["timezone"])
        if "timezone" not in self._options:
            check_names_no_zone(time)
        # What is still to be judged as a key is read like one, such as where a workbook merges its cells.
        unjudged = [name for name, (_, role) in self._draft.inferred.items() if role == Role.MEASURE]
        trial = self._tried({name: {"operations": []} for name in unjudged})
        fixed = [name for name, keys in self._given["fields"].items() if "operations" in keys]
        shape = Shape(trial, self._draft, fixed)
        shape.add_keys()
        shape.drop_keys()
        self._draft.choose_operations(shape.step_operations())
        if self._write_down_what_is_settled(trial, time, shape.step):
            trial = self._confirmed(trial)
            shape = Shape(trial, self._draft, fixed)
        kind, reason = shape.kind_of_rows()
        if "rows" in self._options:
            reason = "a log: several rows may share a time and keys" * ("rows" not in self._given["input"])
        self._options.setdefault("rows", kind)
        if trial.conversion.local_times.were_seen and "timezone" not in self._options:
            self._time_notes.append(
                "The times have no offset, and are read as UTC. If they are local, set input.timezone."
            )
        notes = self._notes(trial), self._time_notes, _rejected_lines(trial)
        return Proposal(self._name, self._written(), shape.rules(), self._draft.remarks, {"rows": reason}, *notes)

    def _columns(self) -> Columns:
        return Columns(InputOptions.model_validate(self._options))

    def _first_rows(self) -> Head:
        columns = self._columns()
        head = head_of(reader := reader_for(self._content, columns), columns)
        if head.cells.is_empty():
            if head.unreadable is None:
                raise InputError("It has no rows that can be read.", "Give a file with some rows in it.")
            line, reason, kind = head.unreadable["line", "reason", "kind"].row(0)
            advice = _ADVICE.get(kind, "Give a file with some rows in it.")
            raise InputError(f"It has no rows that can be read.\n  line {line:,}: {reason}", advice)
        units = len(list(itertools.takewhile(is_unit_row, head.cells.head(5).rows())))
        if (
            0 < units < min(5, head.cells.height)
            and reader.untyped
            and not self._options.keys() & {"unit_rows", "parser"}
        ):
            self._options["unit_rows"] = units
            return self._first_rows()
        return head

    def _draft_fields(self, head: Head) -> Time:
        given, draft = self._given["fields"], self._draft
        time, others = chosen_time(head.cells, self._given.get("time_field"), given)
        reader = reader_for(self._content, columns := self._columns())
        profiles = survey(reader, columns, time.sources[0], head.irregular)
        if "missing" not in self._options and (words := missing_words(profiles.values(), untyped=reader.untyped)):
            self._options["missing"] = words
            if any(each.placeholders for each in profiles.values()):
                profiles = survey(reader, self._columns(), time.sources[0], head.irregular)
        metrics = _take_metrics(profiles, columns) if self._given.get("layout") == "vertical" else []
        joined = {name: keys["from"] for name, keys in given.items() if "from" in keys}
        for source in (
            *time.sources,
            *itertools.chain(*([each] if isinstance(each, str) else each for each in joined.values())),
        ):
            profiles.pop(source, None)
        draft.fields = {name: {"type": "datetime" if name == time.name else "text"} for name in joined}
        remark = (
            f"the finest of the file's times; others: {shown(', '.join(each.sources[0] for each in others), 200)}"
            * bool(others)
        )
        if time.name or not time.sources[1:]:
            name = time.name or draft.add(time.sources[0], dict(time.field), remark)
        else:
            name = draft.add(
                "time_2" if "time" in map(folded, profiles) else "time", time.field | {"from": time.sources}, remark
            )
        self._head = {"time_field": name}
        for above in sorted(head.irregular):
            draft.add(above, {"type": "text", "operations": []}, f"varies in shape, so JSON text: {RAW_ONLY}")
        for profile in profiles.values():
            self._add_field(profile)
        draft.fields |= {name: {"type": "float"} for name in metrics}
        return time

    def _add_field(self, profile: Profile) -> None:
        if (
            profile.name == "column_1"
            and profile.is_whole
            and len(profile.distinct) >= min(2000, profile.counts["value"])
        ):
            self._options["skip"] = [*self._columns().options.skip, profile.name]
        elif known := self._format.fields.get(profile.name):
            self._draft.add(profile.name, dict(known), RAW_ONLY * (known.get("operations") == []))
        elif len(profile.distinct) or not is_unnamed(profile.name):
            stated = self._given["fields"].get(profile.name, {}).get("type")
            profile.is_text &= stated in (None, "text")
            if not stated and (words := profile.words_among_measurements):
                self._ask_about(profile.name, words)
            definition, role = profile.as_field()
            if stated not in (None, definition["type"]):
                # What was inferred for another type does not hold for the one that is given.
                self._draft.add(profile.name, {"type": stated})
            else:
                self._draft.inferred[self._draft.add(profile.name, definition, _REMARKS.get(role, ""))] = profile, role

    def _ask_about(self, column: str, words: list[str]) -> None:
        """As text, the column's numbers would reach no summary."""
        missing = json.dumps([*self._columns().options.missing, *words], ensure_ascii=False)
        choices = [f"input.missing={missing}" if len(words) <= 20 else f"fields.{column}.type=float"]
        problem = f"The column '{column}' has words among its numbers. As text, it gets no averages."
        raise AmbiguousError(problem, shown(", ".join(words), 200), [*choices, f"fields.{column}.type=text"])

    def _written(self, changes: Mapping[str, Any] = {}) -> dict[str, Any]:
        drafted, given = self._draft.fields, self._given["fields"]
        fields = {name: drafted.get(name, {}) | changes.get(name, {}) | given.get(name, {}) for name in drafted | given}
        is_date = fields.get(self._head.get("time_field"), {}).get("type") == "date"
        zone = {} if is_date else {"timezone": "UTC"}
        return self._head | zone | self._given | self._head | {"input": self._options, "fields": fields}

    def _tried(self, changes: Mapping[str, Any] = {}) -> Trial:
        definition = checked(self._name, self._written(changes))
        numbers = {field: number for number, field in enumerate(definition.fields, start=1)}
        trial = tried(self._content, Dataset(0, self._name, definition, (), {}, numbers, len(numbers), False))
        if not trial.rows or trial.rows < trial.causes.total() - trial.footer_rows:
            problem = f"Most of its rows cannot be read: {listed_causes(trial.causes)}."
            raise InputError(
                "\n".join([problem, *_rejected_lines(trial)]),
                "Say how to read them with --set, such as fields.NAME.format=PATTERN or fields.NAME.type=text.",
            )
        return trial

    def _write_down_what_is_settled(self, trial: Trial, time: Time, step: int | None) -> bool:
        """For later files, which may not settle it. Returns whether the file is now read in another way."""
        before = dict(self._options)
        if trial.footer_rows > 1:
            self._options.setdefault("footer_rows", trial.footer_rows)
        if "time_marks" not in self._options:
            self._settle_time_marks(trial, time, step)
        is_changed = self._options != before or self._options.get("repeated_hour") == "in_order"
        if trial.conversion.marks.found == {","}:
            self._options.setdefault("decimal", ",")
        for name, pattern in trial.conversion.orders.patterns.items():
            self._draft.fields.setdefault(name, {}).setdefault("format", pattern)
        return is_changed or bool(trial.conversion.orders.patterns)

    def _settle_time_marks(self, trial: Trial, time: Time, step: int | None) -> None:
        # The date on which a week ends is one of its days.
        is_named = trial.dataset.time.type != "date" and any(names.mentions(each, "ending") for each in time.sources)
        are_ends = self._are_ends or is_named
        unit = next((unit for unit in _UNITS if step and step % unit == 0 and step <= DAY), None)
        if are_ends and step and unit:
            self._options["time_marks"] = "end"
            self._options.setdefault("interval", counted(step // unit, _UNITS[unit]))
        elif are_ends:
            choices = ["input.interval=LENGTH\ninput.time_marks=end", "input.time_marks=start"]
            raise AmbiguousError(
                "Its times end their intervals, whose length it does not show.", time.sources[-1], choices
            )
        elif trial.conversion.local_times.seem_to_be_ends:
            problem = "Its times seem to end their intervals: one is that at which the clocks leap forward."
            raise AmbiguousError(problem, time.sources[-1], ["input.time_marks=end", "input.time_marks=start"])
        elif names.mentions(time.sources[-1], "end"):
            self._time_notes.append("If each time ends its interval, set input.time_marks to end, with input.interval.")

    def _confirmed(self, earlier: Trial) -> Trial:
        if patterns := earlier.conversion.orders.patterns:
            try:
                if (trial := self._tried()).causes.total() <= earlier.causes.total():
                    return trial
            except InputError:
                pass
            # Not all dates have the first one's pattern, as where midnight is written without a time.
            for name in patterns:
                del self._draft.fields[name]["format"]
        return self._tried()

    def _notes(self, trial: Trial) -> list[str]:
        read_as = f", read as {self._format.description}" * bool(self._format.description)
        notes = [f"Inferred from {counted(trial.rows + trial.causes.total(), 'row')}{read_as}."]
        if self._content.delivered_encoding == WESTERN and "encoding" not in self._options:
            notes.append(
                "Read as Windows-1252. If it is another code page, run init again with --set input.encoding=NAME."
            )
        if trial.causes:
            notes.append(
                f"{counted(trial.causes.total(), 'row')} of this file would be rejected: {listed_causes(trial.causes)}."
            )
            if trial.dataset.definition.input.are_too_many(trial.causes.total(), trial.rows + trial.causes.total()):
                notes.append("That is too many, so collect would refuse it. Correct the rows or the fields first.")
        return notes


def _rejected_lines(trial: Trial) -> list[str]:
    return [f"  line {line:,}: {reason}" for line, reason in trial.first_rejected["line", "reason"].rows()]


def _structure_of(head: Head) -> str | None:
    columns = {name.upper(): name for name in head.cells.columns}
    metric = next((columns[name] for name in METRIC_COLUMNS if name in columns), None)
    if metric is None or not columns.keys() >= {TIME, DURATION, "VALUE"}:
        return None
    delivered = set(head.cells[metric].str.strip_chars().str.to_uppercase())
    vertical = [each for each in STRUCTURES if each.layout == "vertical" and columns.keys() & {each.subject, "SYSNM"}]
    best = max(vertical, key=lambda each: len(delivered & {known.name for known in each.metrics}), default=None)
    return best.name if best else None


def _take_metrics(profiles: dict[str, Profile], columns: Columns) -> list[str]:
    options, by_folded = columns.options, {folded(name): name for name in profiles}
    wanted = map(folded, [options.metric_column] if options.metric_column else METRIC_COLUMNS)
    metric = next((by_folded[name] for name in wanted if name in by_folded), None)
    if metric is None or folded(options.value_column) not in by_folded:
        raise InputError(
            "The vertical layout needs a column that names the metric, and one with its value.",
            "Name them with --set input.metric_column=NAME --set input.value_column=NAME.",
        )
    del profiles[by_folded[folded(options.value_column)]]
    return profiles.pop(metric).distinct.to_list()
