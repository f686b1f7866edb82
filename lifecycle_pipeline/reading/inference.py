"""A dataset's fields, from the columns of a file."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.field import NUMBER_TYPES, TIME_TYPES
from lifecycle_pipeline.model.layout import GRAIN, ROWS
from lifecycle_pipeline.reading.chunk import Chunk, Reader, RejectKind, numbered
from lifecycle_pipeline.reading.columns import Columns, folded, is_unnamed
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.header import has_time_cell, is_unit_row, no_header
from lifecycle_pipeline.reading.limits import check_columns
from lifecycle_pipeline.reading.profiles import Profile

NUMBER_OPERATIONS = ("AVG", "MIN", "MAX", "SUM")
_MOST_KEYS_BELOW = 20
_ROWS_IN_FULL = 200_000
_SAMPLE = 2000


@dataclass
class Survey:
    rows: int = 0
    first_unreadable: str = ""
    has_rows_of_other_width: bool = False
    irregular: set[str] = field(default_factory=set)
    profiles: dict[str, Profile] = field(default_factory=dict)


@dataclass
class Proposal:
    time_field: str
    fields: dict[str, dict[str, Any]]
    remarks: dict[str, str]
    skip: list[str]


def survey(reader: Reader, columns: Columns, time: str | None = None) -> Survey:
    """Rows with only words under `time` are footers or notes, and say nothing about the other columns."""
    found = Survey()
    for chunk in reader.completed(columns):
        rows = _without_inner_headers(chunk) if reader.header else chunk.cells
        if time and time in rows.columns:
            rows = rows.filter(as_text(rows[time]).str.contains(r"[0-9]{2}"))
        is_early, found.rows = found.rows < _ROWS_IN_FULL, found.rows + rows.height
        if chunk.unreadable.height and not found.first_unreadable:
            found.first_unreadable = "line {:,}: {}".format(*chunk.unreadable["line", "reason"].row(0))
            found.has_rows_of_other_width = chunk.unreadable["kind"][0] == RejectKind.OTHER_WIDTH
        found.irregular |= set() if reader.untyped or reader.typed else _irregular_objects(chunk.cells)
        for cells in rows.iter_columns():
            if not columns.skips(cells.name) and cells.name.partition(".")[0] not in found.irregular:
                profile = found.profiles.setdefault(cells.name, Profile(cells.name))
                profile.add(cells if is_early else _telling(cells, profile), columns.options.missing)
        check_columns(len(found.profiles))
    return found


def _without_inner_headers(chunk: Chunk) -> pl.DataFrame:
    return chunk.cells.filter(chunk.text(numbered(0, chunk.cells.height)).is_not_null())


def _telling(cells: pl.Series, profile: Profile) -> pl.Series:
    """A sample, and values that would change the column's type."""
    present = cells.alias("cell").drop_nulls()
    sample = present.gather_every(len(present) // _SAMPLE + 1)
    if cells.dtype != pl.String or profile.type not in NUMBER_TYPES:
        return sample
    plain = present.cast(pl.Int64 if profile.type == "integer" else pl.Float64, strict=False)
    return pl.concat(
        [sample, present.filter(plain.is_null() | present.str.contains(r"^0[0-9]")).unique().head(_SAMPLE)]
    )


def unit_rows(reader: Reader, columns: Columns) -> int:
    """How many rows of units or other words stand between the header and the values."""
    first = next((chunk.cells.head(5) for chunk in reader.completed(columns) if chunk.cells.height), pl.DataFrame())
    rows = pl.DataFrame({str(at): as_text(cells) for at, cells in enumerate(first.iter_columns())}).rows()
    count = len(list(itertools.takewhile(is_unit_row, rows)))
    return count if reader.untyped and count < len(rows) and not columns.options.parser else 0


def placeholders(found: Survey) -> list[str]:
    """Words that stand for no value among numbers, and are no real text in another column."""
    words = {word for profile in found.profiles.values() for word in profile.placeholders}
    texts = [each for each in found.profiles.values() if words and each.type == "text" and not each.placeholders]
    return sorted(word for word in words if not any(word in each.distinct for each in texts))


def check_has_header(found: Survey) -> None:
    if has_time_cell(found.profiles):
        raise no_header("The file has no header: its first row holds a time.", len(found.profiles))


def propose(found: Survey, *, time_field: str | None, given: Mapping[str, Mapping[str, Any]]) -> Proposal:
    """`given` are fields that the user has set. The columns that they take get no field of their own."""
    profiles, proposal = dict(found.profiles), Proposal("", {}, {}, [])
    for name, settings in given.items():
        for source in [settings["from"]] if isinstance(settings.get("from"), str) else settings.get("from", ()):
            profiles.pop(source, None)
            proposal.fields[name] = {"type": "datetime" if time_field in (name, None) else "text"}
    joined = [name for name, each in proposal.fields.items() if given[name].get("type", each["type"]) in TIME_TYPES]
    hinted = [
        name
        for name, keys in given.items()
        if name in profiles and ("format" in keys or keys.get("type") in TIME_TYPES)
    ]
    times = _take_time(profiles, proposal, time_field or next(iter(joined), None) or _last_resort(profiles, hinted))
    for above in sorted(found.irregular):
        profiles = {name: each for name, each in profiles.items() if name != above and not name.startswith(f"{above}.")}
        proposal.fields[above] = {"type": "text", "operations": []}
        proposal.remarks[above] = "varies in shape: kept in collected as JSON text, left out of the children"
    for name, profile in profiles.items():
        if is_unnamed(name) and _is_row_number(profile, found.rows):
            proposal.skip.append(name)
        elif profile.counts["text"] or not is_unnamed(name):
            _add(proposal, profile, times)
    _add_number_operations(proposal.fields)
    return proposal


def _is_row_number(profile: Profile, rows: int) -> bool:
    return profile.name == "column_1" and profile.type == "integer" and len(profile.distinct) >= min(rows, _SAMPLE)


def _add(proposal: Proposal, profile: Profile, times: int, **forced: Any) -> str:
    definition, remark = profile.as_field(over_time=times > 10)
    name = _free_name(
        "".join(filter(str.isprintable, profile.name)).removeprefix("# ").strip() or "unnamed", proposal.fields
    )
    proposal.fields[name] = (forced or definition) | ({"from": profile.name} if name != profile.name else {})
    proposal.remarks[name] = "" if forced else remark
    return name


def _free_name(wanted: str, taken: Collection[str]) -> str:
    used = {name.casefold() for name in (*taken, ROWS, GRAIN)}
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name.casefold() not in used)


def _add_number_operations(fields: dict[str, dict[str, Any]]) -> None:
    taken = {name.casefold() for name in fields}
    for name, definition in fields.items():
        generated = {f"{name}_{operation}".casefold() for operation in NUMBER_OPERATIONS}
        if definition["type"] in NUMBER_TYPES and "operations" not in definition and not generated & taken:
            definition["operations"] = list(NUMBER_OPERATIONS)


def _irregular_objects(cells: pl.DataFrame) -> set[str]:
    """The JSON keys below which many others come and go."""
    rare = (values.name for values in cells.iter_columns() if values.null_count() > cells.height / 2)
    above = Counter(name.partition(".")[0] for name in rare if "." in name)
    return {name for name, count in above.items() if count > _MOST_KEYS_BELOW}


def _last_resort(profiles: dict[str, Profile], hinted: list[str]) -> str | None:
    """Where no column holds only times: one described so, the only count that rises, or times among footers."""
    if any(_merit_as_time(profile)[0] for profile in profiles.values()):
        return None
    rising = [
        name
        for name, each in profiles.items()
        if each.epoch and each.distinct.cast(pl.Float64, strict=False).is_sorted()
    ]
    return hinted[0] if hinted else rising[0] if len(rising) == 1 else times_among_words(profiles)


def times_among_words(profiles: Mapping[str, Profile]) -> str | None:
    """Where no column holds only times, the first in which most values are."""
    if any(_merit_as_time(profile)[0] for profile in profiles.values()):
        return None
    texts = (each for each in profiles.values() if each.type == "text" and not each.mostly("number"))
    return next((each.name for each in texts if each.counts["time"] > each.counts["value"] / 2), None)


def _take_time(profiles: dict[str, Profile], proposal: Proposal, stated: str | None) -> int:
    """Moves the time's columns into the proposal, and returns how many different times they have."""
    if stated in proposal.fields:
        proposal.time_field = str(stated)
        return 1000
    best = profiles.get(stated) if stated else max(profiles.values(), key=_merit_as_time, default=None)
    parts = [name for word in ("year", "month", "day", "hour", "minute") for name in profiles if folded(name) == word]
    if best and (stated or _merit_as_time(best)[0]):
        kind = best.time_type if best.type in (*TIME_TYPES, "text") else "datetime"
        clock = _clock_beside(best, profiles) if kind == "date" else None
        if clock is None:
            epoch = {"format": best.epoch} if best.type not in TIME_TYPES and best.epoch else {}
            proposal.time_field = _add(proposal, profiles.pop(best.name), 0, type=kind, **epoch)
            return len(best.distinct)
        sources, written = [best.name, clock.name], {"type": "datetime"}
    elif list(map(folded, parts[:3])) == ["year", "month", "day"] and not stated:
        pattern = " ".join(["%Y", "%m", "%d", "%H", "%M"][: len(parts)])
        sources, written = parts, {"type": "datetime" if parts[3:] else "date", "format": pattern}
    else:
        raise InputError(
            f"There is no column '{stated}'." if stated else "No column holds times that are known without a format.",
            "Name one with --set time_field=NAME, and its pattern with --set 'fields.NAME.format=%d.%m.%Y %H:%M'. "
            f"The columns are: {', '.join(list(profiles)[:30])[:600]}."
            + " Text that is aligned by spaces needs --set input.parser."
            * (len(profiles) == 1),
        )
    times = max(len(profiles.pop(source).distinct) for source in sources)
    proposal.time_field = _free_name("time", profiles)
    proposal.fields[proposal.time_field] = written | {"from": sources}
    return times


def _merit_as_time(profile: Profile) -> tuple[bool, int, bool, bool, bool]:
    written = profile.type in TIME_TYPES
    counted = not written and profile.epoch is not None and profile.is_named_as_time
    return written or counted, profile.counts["value"], len(profile.distinct) > 1, profile.type != "date", written


def _clock_beside(date: Profile, profiles: dict[str, Profile]) -> Profile | None:
    """The time of day nearest to a date's column."""
    order = list(profiles)
    clocks = [profile for profile in profiles.values() if profile.mostly("clock")]
    return min(clocks, key=lambda clock: abs(order.index(clock.name) - order.index(date.name) - 0.25), default=None)


def usual_step(times: pl.Series) -> int | None:
    """The median time between one instant and the next."""
    step = times.unique().sort().diff().median()
    return int(step) if isinstance(step, float) else None
