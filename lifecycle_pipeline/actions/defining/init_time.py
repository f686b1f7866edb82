"""Which columns of a file hold its rows' time."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.field import TIME_TYPES
from lifecycle_pipeline.reading import names
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.reading.columns import folded
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.time_forms import TimeForm, time_form

_PARTS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_ENDS = "end ending stop to until tot bis fin finish finished ingested received loaded imported exported inserted"
_NAMED_TIME = r'(?i)"(timestamp|time|date)":'
Given = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Time:
    sources: list[str]
    field: dict[str, Any]
    # That of the field, if the user has joined it from other columns.
    name: str | None = None


def chosen_time(head: pl.DataFrame, stated: str | None, given: Given) -> tuple[Time, list[Time]]:
    """With those that it was chosen from. `head` is the file's first rows as text, and `given` the user's fields."""
    for name, keys in given.items():
        sources = [keys["from"]] if isinstance(keys.get("from"), str) else list(keys.get("from", ()))
        if sources and (name == stated or (not stated and keys.get("type", "datetime") in TIME_TYPES)):
            return Time(sources, {"type": "datetime"}, name), []
    forms = {name: form for name in head.columns if (form := _form(head, name, given.get(name, {})))}
    times = list(_candidates(head, forms))
    if stated:
        if stated not in head.columns and not (stated == "time" and any(each.sources[1:] for each in times)):
            raise _no_time(f"There is no column '{stated}'.", head)
        chosen = (each for each in times if stated in each.sources or (stated not in head.columns and each.sources[1:]))
        return next(chosen, Time([stated], {"type": "datetime"})), []
    plain = [
        each
        for each in times
        if forms[each.sources[0]].is_plain
        or each.sources[1:]
        or names.names_a_time(each.sources[0])
        or each.sources[0] in given
    ]
    parts = _from_parts(head)
    _check_all_are_read(head, forms, [*plain, *parts])
    # Dates such as 2024.03.15 under any other name are the last resort. A number is none.
    dotted = (each for each in times if not head[each.sources[0]].alias("cell").str.contains("^[0-9]+$").any())
    if not (times := plain or parts or [each for each in dotted if _may_be_a_date(head, each.sources[0])]):
        raise _no_time("No column holds times that are known without a format.", head)
    best = _finest(head, _rivals(head, forms, times))
    return best, [each for each in times if each is not best]


def _form(head: pl.DataFrame, name: str, given: Mapping[str, Any]) -> TimeForm | None:
    if given.get("type", "datetime") not in TIME_TYPES:
        return None
    found = time_form(name, head[name].alias("cell"))
    if ("format" in given or "type" in given) and not (found and found.kind == "clock" and found.is_plain):
        pattern = given.get("format")
        is_date = not re.search("%-?[HIklTRs+]|^[a-z_]+$", str(pattern)) if pattern else found and found.kind == "date"
        return TimeForm(given.get("type", "date" if is_date else "datetime"), found.format if found else None)
    return found


def _candidates(head: pl.DataFrame, forms: Mapping[str, TimeForm]) -> Iterator[Time]:
    place = {name: at for at, name in enumerate(head.columns)}
    clocks = [name for name, form in forms.items() if form.kind == "clock" and not names.mentions(name, names.MEASURE)]
    for name, form in forms.items():
        own = [clock for clock in clocks if form.kind == "date" and _is_clock_of(head, name, clock)]
        if own and (form.is_plain or names.names_a_time(name) or _may_be_a_date(head, name)):
            nearest = min(own, key=lambda clock: abs(place[clock] - place[name] - 0.25))
            yield Time([name, nearest], {"type": "datetime"})
        elif form.kind in TIME_TYPES:
            yield Time([name], form.field)


def _is_clock_of(head: pl.DataFrame, date: str, clock: str) -> bool:
    """A duration is not, and neither is the sunrise of each day."""
    if names.names_a_time(clock, surely=True) or names.mentions(clock, "hour start"):
        return True
    is_duration = clock.lower().endswith("time") and not names.names_a_time(clock)
    dates = head[date].alias("cell")
    return not is_duration and (len(dates) < 3 or dates.n_unique() < len(dates))


def _from_parts(head: pl.DataFrame) -> list[Time]:
    columns = {folded(name): name for name in head.columns}
    count = next((at for at, part in enumerate(_PARTS) if part not in columns), len(_PARTS))
    field = {"type": "datetime" if count > 3 else "date", "format": " ".join(list(_PARTS.values())[:count])}
    return [Time([columns[part] for part in list(_PARTS)[:count]], field)] * (count >= 3)


def _may_be_a_date(head: pl.DataFrame, name: str) -> bool:
    is_version = (
        head[name]
        .alias("cell")
        .str.contains(r"^[0-9]{1,2}[-/ ][0-9]{1,2}$|^([0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$")
        .any()
    )
    return not (
        is_version or names.names_an_id(name) or names.mentions(name, f"{names.MEASURE} firmware release number")
    )


def _check_all_are_read(head: pl.DataFrame, forms: Mapping[str, TimeForm], times: list[Time]) -> None:
    """A column that looks like times must not lose to one that happens to be easier."""
    for name in head.columns:
        lists = (cells := head[name].alias("cell").head(100)).filter(cells.str.starts_with("[{"))
        if len(lists) and head.height < 100 and lists.str.count_matches(_NAMED_TIME).sum() > 2 * head.height:
            problem = f"Its times seem to be inside the lists of the column '{name}', which cannot be read as rows."
            raise InputError(problem, "Export one object for each row, or choose a column with --set time_field=NAME.")
    for name, form in forms.items():
        example = f"{name}: '{shown(head[name].alias('cell').drop_nulls()[0])}'"
        if form.kind == "unknown":
            is_count = re.fullmatch(r".*: '[0-9]{5}([.,][0-9]+)?'", example)
            choices = [f"fields.{name}.format={'spreadsheet_days' if is_count else 'PATTERN'}"]
            choices += ["input.delimiter=space"] * (head.width == 1)
            problem = f"The column '{name}' looks like times, in no known form. A pattern is such as %d.%m.%Y %H:%M."
            raise AmbiguousError(problem, example, choices + [f"time_field={each.sources[0]}" for each in times[:3]])
        is_alone = form.kind == "clock" and form.is_plain and not any(each.sources[1:] for each in times)
        if is_alone and folded(name) in ("time", "timestamp"):
            problem = f"The column '{name}' has times of day, and no column has their dates.\n  {example}"
            others = " Or choose another with --set time_field=NAME." * bool(times)
            raise InputError(problem, f"Add the date to its rows.{others}")


def _filled(head: pl.DataFrame, sources: list[str]) -> pl.DataFrame:
    cells = pl.DataFrame([head[name].alias(str(at)) for at, name in enumerate(sources)])
    return cells.filter(pl.all_horizontal(pl.all().str.contains("[0-9]")))


def _is_the_time(time: Time) -> bool:
    return names.words_of(time.sources[0]) in {(word,) for word in ("time", "timestamp", "datetime", "ts", "date")}


def _rivals(head: pl.DataFrame, forms: Mapping[str, TimeForm], times: list[Time]) -> list[Time]:
    """A column such as `time` yields only to a sure time that parts its rows further, which `last_boot` does not."""
    named = next((each for each in times if _is_the_time(each) and _filled(head, each.sources).n_unique() > 1), None)

    def refines(time: Time, other: Time) -> bool:
        form, both = forms.get(name := time.sources[0]), _filled(head, [*time.sources, *other.sources])
        is_sure = not form or form.is_plain or bool(time.sources[1:]) or names.names_a_time(name, surely=True)
        is_sure |= other.field["type"] == "date"
        return is_sure and both.n_unique() <= 1.05 * both.n_unique(both.columns[: len(time.sources)])

    return [each for each in times if not named or each is named or refines(each, named)]


def _finest(head: pl.DataFrame, times: list[Time]) -> Time:
    """One with a few gaps must be far finer. Of nearly equal ones it is the first, and a start rather than an end."""
    filled = [_filled(head, each.sources) for each in times]
    shares = [rows.height / max(1, *map(len, filled)) for rows in filled]
    counts = [
        rows.n_unique() * (1 if share >= (0.5 if _is_the_time(each) else 0.99) else 0.1 if share >= 0.9 else 0)
        for each, rows, share in zip(times, filled, shares, strict=True)
    ]
    near = [each for each, count in zip(times, counts, strict=True) if count >= 0.95 * max(counts)]
    return min(near, key=lambda each: (each.field["type"] == "date", names.mentions(each.sources[0], _ENDS)))


def _no_time(problem: str, head: pl.DataFrame) -> InputError:
    return InputError(
        problem,
        "Name one with --set time_field=NAME, and its pattern with --set 'fields.NAME.format=%d.%m.%Y %H:%M'. "
        f"The columns are: {', '.join(head.columns[:30])[:600]}."
        + " Text that is aligned by spaces needs --set input.parser."
        * (head.width == 1),
    )


def check_names_no_zone(time: Time) -> None:
    """A zone's name or offset in a header does not say what happens when the clocks change."""
    for source in time.sources:
        stated = re.fullmatch(
            r"\(PDH-[CT]SV 4\.0\) \(([^()]*).*|(?:.*[ (_])?([A-Z]{1,2}[SD]T|CES?T|EES?T|(?:GMT|UTC) ?[-+][0-9:]+)\)?",
            source,
        )
        if stated and (zone := stated[1] or stated[2]) not in (
            "Coordinated Universal Time",
            "UTC",
            "DT",
            "LAST",
            "DST",
        ):
            problem = f"Its times are in {zone.strip()}. Name that zone, such as Europe/London, or a fixed offset."
            raise AmbiguousError(problem, shown(source), ["input.timezone=ZONE"])
