"""The keys, the kind of rows and the rules that suit a file's rows: they lose no series, and save space."""

from collections.abc import Collection, Sequence

import polars as pl

from lifecycle_pipeline.actions.defining.init_fields import NUMBER_OPERATIONS, Draft
from lifecycle_pipeline.actions.defining.init_trial import Trial
from lifecycle_pipeline.engine.series import (
    MAY_BE_KEYS,
    TELLING_ROWS,
    are_polled_in_turn,
    keys_taking_turns,
    merged_rows,
    names_series,
    only_rises,
    telling_apart,
    varied_keys,
)
from lifecycle_pipeline.model.field import NUMBER_TYPES
from lifecycle_pipeline.model.periods import DAY, HOUR, Grain
from lifecycle_pipeline.reading import names
from lifecycle_pipeline.reading.profiles import Role
from lifecycle_pipeline.reading.settling import AmbiguousError

_MONTH = Grain(1, "month").length
# A summary takes the room of several raw rows.
_WORTH_MERGING = 8
_WORTH_A_KEY = 20
_FEW_VALUES = 200
_TELLING_SAMPLES = 20
# The sum of a counter's readings means nothing.
_OF_A_READING = ["LAST", "AVG", "MIN", "MAX"]
RAW_ONLY = "kept in collected, left out of the children"


class Shape:
    """It changes the draft's fields, but not those whose operations are `fixed`."""

    def __init__(self, trial: Trial, draft: Draft, fixed: Collection[str]) -> None:
        self._trial, self._draft, self._time = trial, draft, trial.dataset.time.id
        self._ids = {name: column.id for name, column in trial.dataset.columns.items()}
        self._open = {self._ids[name]: name for name in draft.inferred if name not in fixed}
        self.keys = [key.id for key in trial.dataset.layout("all").keys]

    def add_keys(self) -> None:
        inferred = {each: self._draft.inferred[name] for each, name in self._open.items()}
        others = {each: found for each, found in inferred.items() if found[1] in MAY_BE_KEYS}
        for each in telling_apart(self._trial.whole_times, [self._time, *self.keys], others):
            self._make_key(each, "tells rows of one time apart, so a key")
        left = {each: found for each, found in others.items() if each not in self.keys}
        measures = sum(role == Role.MEASURE for _, role in left.values())
        for each, (profile, role) in left.items():
            is_code = role == Role.MEASURE and profile.is_whole and not names.mentions(profile.name, names.MEASURE)
            may_name_series = measures > is_code and (is_code or role == Role.PROSE)
            if may_name_series and are_polled_in_turn(self._trial.head, self._time, each, self.keys):
                self._make_key(each, "its values take turns, as series do, so a key")
                return

    def _make_key(self, field_id: str, remark: str) -> None:
        name = self._open[field_id]
        self._draft.fields[name] = self._draft.inferred[name][0].as_key(self._draft.fields[name])
        self._draft.remarks[name] = remark
        self.keys.append(field_id)

    def drop_keys(self) -> None:
        """Those with which not even months would merge many rows."""
        rows = self._trial.head
        while rows.height >= TELLING_ROWS and self._rows_merged(_MONTH) < _WORTH_A_KEY:
            counts = {key: rows[key].n_unique() for key in self.keys if key in self._open}
            warned = varied_keys(rows, self._time, pl.col(self._time) // _MONTH, self.keys)
            varied = {
                key: count
                for key, count in counts.items()
                if key in warned or (count > _FEW_VALUES and not self._names_series(key))
            }
            if not varied:
                return
            self.keys.remove(key := max(varied, key=varied.__getitem__))
            name = self._open[key]
            profile, role = self._draft.inferred[name]
            if role == Role.MEASURE:
                self._draft.fields[name].pop("operations")
                self._draft.remarks[name] = ""
            elif role == Role.QUOTED and (not profile.is_whole or names.mentions(name, names.MEASURE)):
                problem = f"The column '{name}' has numbers in quotes, too many to be a key."
                choices = [f"fields.{name}.type=float", f"fields.{name}.operations=[]"]
                raise AmbiguousError(problem, f'{name}: "{profile.distinct[0]}"', choices)
            else:
                self._draft.fields[name]["operations"] = []
                self._draft.remarks[name] = f"as a key, its {varied[key]:,} values would save little space: {RAW_ONLY}"

    def _names_series(self, key: str) -> bool:
        named = names.mentions(self._open[key], "sensor device meter host station node series tag item")
        return named or names_series(self._trial.whole_times, self._time, key)

    def _rows_merged(self, length: int) -> float:
        """For each summary. A file shorter than the bucket stands for more only if its series keep coming back."""
        rows, time = self._trial.head.sort(self._time), pl.col(self._time)
        counted = rows.height / rows.select((time - time.min()) // length, *self.keys).n_unique()
        is_new = rows.select(pl.struct(pl.lit(0), *self.keys).is_first_distinct()).to_series().tail(rows.height // 3)
        span = rows.select(time.max() - time.min()).item() + (self.step or length)
        return float(counted * max(1, length / span) if is_new.sum() <= len(is_new) / 20 else counted)

    @property
    def _steps(self) -> pl.Series:
        """From each time of a series to its next."""
        rows = self._trial.head.select(self._time, *self.keys).unique().sort(self._time)
        return rows.select(pl.col(self._time).diff().over(self.keys or pl.lit(0))).to_series().drop_nulls()

    @property
    def step(self) -> int | None:
        """The usual one where no rows are lacking."""
        usual = self._steps.quantile(0.25, "lower")
        return int(usual) if isinstance(usual, float) else None

    def kind_of_rows(self) -> tuple[str, str]:
        """With the reason."""
        dataset, fields = self._trial.dataset, self._draft.fields
        numbers = (name for name, column in dataset.columns.items() if column.type in NUMBER_TYPES)
        measures = [
            name
            for name in numbers
            if self._ids[name] not in self.keys and fields.get(name, {}).get("operations") != []
        ]
        if dataset.definition.layout == "vertical":
            measures = [name for name in dataset.columns if self._ids[name] not in (self._time, *self.keys)]
            measures = [name for name in measures if name != dataset.definition.weight_field]
        if merged := merged_rows(
            self._trial.whole_times, [self._time, *self.keys], map(self._ids.__getitem__, measures)
        ).height:
            return (
                "events",
                f"{merged:,} rows share their time and keys with another; if they are series, a key is lacking",
            )
        is_regular = _are_even(self._steps) or _are_even(self._trial.head[self._time].unique().sort().diff())
        raw_only = any(role in (Role.PROSE, Role.OF_ONE_ROW) for _, role in self._draft.inferred.values())
        if not is_regular and (raw_only or not measures or any(names.ends_in(name, names.EVENT) for name in fields)):
            return (
                "events",
                "logs or transactions: several rows may share a time and keys. For meters or metrics, samples",
            )
        return "samples", "one row for each time and series. For logs or transactions, events"

    def step_operations(self) -> dict[str, list[str]]:
        """For counters, and for samples that come unevenly. Only where each series is plainly one instrument."""
        rows, fields, dataset = self._trial.head, self._draft.fields, self._trial.dataset
        measures = {
            each: name
            for each, name in self._open.items()
            if fields[name].get("type") in NUMBER_TYPES and "operations" not in fields[name]
        }
        is_dropped = any(field.drop_at_rule for field in dataset.definition.fields.values())
        if not measures or is_dropped or rows.height <= _TELLING_SAMPLES or self.kind_of_rows()[0] == "events":
            return {}
        counters = [each for each in measures if only_rises(rows, self._time, self.keys, each)]
        is_uneven = dataset.time.type != "date" and len(self._steps) >= _TELLING_SAMPLES and not _are_even(self._steps)
        if not (counters or is_uneven):
            return {}
        if turning := keys_taking_turns(rows, self._time, self.keys, counters):
            key = next(name for name, each in self._ids.items() if each == turning[0])
            for each in counters:
                self._draft.remarks[measures[each]] = (
                    f"only rises; for INCREASE, '{key}' must not be a key, as it takes turns"
                )
            return {measures[each]: _OF_A_READING for each in counters}
        chosen = {name: [*NUMBER_OPERATIONS, "TAVG"] for name in measures.values() if is_uneven}
        self._draft.remarks |= dict.fromkeys(chosen, "sampled unevenly, so TAVG weights each value by its time")
        for each in counters:
            chosen[measures[each]] = ["INCREASE", *_OF_A_READING]
            self._draft.remarks[measures[each]] = "only rises, so a counter"
        return chosen

    def rules(self) -> Sequence[tuple[str, str]]:
        """A grain is left out if its summaries would take more room than their rows."""
        times = self._trial.head[self._time].unique().sort().diff().median()
        step = DAY if self._trial.dataset.time.type == "date" else times if isinstance(times, float) else 0

        def saves(length: int) -> bool:
            is_telling = self._trial.head.height >= TELLING_ROWS and self.step is not None
            return step < length and (not is_telling or self._rows_merged(length) >= _WORTH_MERGING)

        if saves(HOUR):
            return [("7 days", "1 hour"), ("3 months", "1 day"), ("2 years", "1 month")]
        if saves(DAY):
            return [("30 days", "1 day"), ("2 years", "1 month")]
        return [("6 months" if step < DAY else "2 years", "1 month")]


def _are_even(steps: pl.Series) -> bool:
    usual = steps.median()
    return isinstance(usual, float) and ((steps - usual).abs() <= usual / 5).sum() > max(1, steps.count() * 0.6)
