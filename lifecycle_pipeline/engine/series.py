"""What some raw rows show of their keys. `init`, new fields and `plan` all judge by this, and so agree."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from lifecycle_pipeline.reading import names
from lifecycle_pipeline.reading.profiles import Profile, Role

MAY_BE_KEYS = (Role.MEASURE, Role.PROSE, Role.OF_ONE_ROW, Role.PART_OF_DATE)
TELLING_ROWS = 50
_HARDLY_FEWER = 0.8
_TELLING_RISES = 20
_ROWS_IN_A_TURN = 3


def sharing(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The rows that equal another in these columns."""
    return rows.filter(rows.select(by).is_duplicated())


def merged_rows(rows: pl.DataFrame, by: Sequence[str], measures: Iterable[str]) -> pl.DataFrame:
    """Of those, the ones that a summary would mix: where each holds another metric, nothing is lost."""
    shared = sharing(rows, by)
    if not (mixed := [pl.col(name).is_not_null() & (pl.col(name).count().over(by) > 1) for name in measures]):
        return shared
    return shared.filter(pl.any_horizontal(mixed))


def _regularity(rows: int, groups: int, values: int) -> float:
    """1 if each group has all of a column's values, as each time has all series. 0 if each has only one."""
    return (rows / groups - 1) / (values - 1) if values > 1 else 0


def names_series(rows: pl.DataFrame, time: str, key: str) -> bool:
    """Whether the same values of a key come together at each time."""
    return _regularity(rows.select(time, key).n_unique(), rows[time].n_unique(), rows[key].n_unique()) > 0.25


def telling_apart(
    rows: pl.DataFrame, by: Sequence[str], others: Mapping[str, tuple[Profile, Role]], measures: int = 0
) -> list[str]:
    """Which of the other columns tell rows apart that share the time and keys in `by`, and so must be keys too.

    `measures` is how many of those the rows have besides.
    """
    found: list[str] = []
    while (shared := sharing(rows, [*by, *found])).height and (left := [each for each in others if each not in found]):
        groups = shared.group_by(*by, *found).agg(pl.col(left).n_unique())
        is_common, merits = shared.height > rows.height / 5, {}
        other_measures = measures + sum(others[name][1] == Role.MEASURE for name in left) > 1
        for name in (name for name in left if groups[name].sum() > groups.height):
            (profile, role), parts, values = others[name], int(groups[name].sum()), rows[name].n_unique()
            regularity, settles = _regularity(parts, groups.height, values), parts > 0.95 * shared.height
            is_doubtful = role == Role.MEASURE and (not profile.is_whole or names.mentions(profile.name, names.MEASURE))
            is_numbering = profile.is_count_from_one and not names.mentions(profile.name, names.COUNT)
            if settles and is_common and other_measures and is_numbering:
                is_key = True
            elif is_doubtful:
                is_key = regularity > 0.9 and settles and groups.height > 1 and other_measures
            elif role == Role.MEASURE and measures + len(others) + len(by) == 2:
                is_key = False
            else:
                # Series that report now and then never come all together, but each comes again.
                series = rows.select(*by[1:], *found, name).n_unique()
                is_key = regularity >= 0.5 or (settles and is_common and profile.is_whole and series <= rows.height / 3)
            if is_key:
                merits[name] = (not is_doubtful, round(regularity, 1), parts, -values)
        if not merits:
            break
        found.append(max(merits, key=merits.__getitem__))
    return found


def are_polled_in_turn(rows: pl.DataFrame, time: str, key: str, keys: Sequence[str]) -> bool:
    """Whether a column's values come round one after another for the same `keys`, with a pause after each round."""
    if not 1 < (count := rows[key].n_unique()) <= rows.height / 3:
        return False
    ordered = rows.select(time, key, *keys).sort(*keys, time)
    steps, comes_again = pl.col(time).diff(), pl.col(key) == pl.col(key).shift(count)
    comes_again &= pl.col(key) != pl.col(key).shift()
    has_pauses = steps.quantile(1 - 0.5 / count, "higher") > 5 * steps.quantile(0.25, "lower")
    return bool(ordered.select((comes_again.mean() > 0.9) & has_pauses & (steps.median() > 0)).item())


def varied_keys(rows: pl.DataFrame, time: str, buckets: pl.Expr, keys: Sequence[str]) -> dict[str, int]:
    """Those that leave a summary hardly fewer rows, with their counts of values."""
    groups = rows.select(buckets.alias(time), *keys).unique()
    if rows.height < TELLING_ROWS or groups.height < _HARDLY_FEWER * rows.height:
        return {}
    per_bucket = groups.height / groups[time].n_unique()
    counts = {key: groups[key].n_unique() for key in keys}
    # A key of regular series has the same values in every bucket: then the grain saves nothing, not the key.
    return {
        key: values
        for key, values in counts.items()
        if values >= rows.height / 2 or (values > 4 * per_bucket and values >= TELLING_ROWS)
        if not names_series(rows, time, key)
    }


def only_rises(rows: pl.DataFrame, time: str, keys: Sequence[str], field: str) -> bool:
    """Whether a field counts up within each series, but for a rare reset."""
    value = pl.col(field).cast(pl.Float64)
    before = value.shift().over(keys or pl.lit(0))
    counts = {"rises": value > before, "falls": value < before, "resets": value < before / 2}
    ordered = rows.select(time, field, *keys).drop_nulls(field).sort(time, field)
    rises, falls, resets = ordered.select(each.sum().alias(name) for name, each in counts.items()).row(0)
    return bool(rises >= _TELLING_RISES and falls == resets <= rises / _TELLING_RISES and ordered[field].ge(0).all())


def keys_taking_turns(rows: pl.DataFrame, time: str, keys: Sequence[str], counters: Sequence[str] = ()) -> list[str]:
    """Those whose values relieve each other and come back, as a tariff's do, rather than go on side by side."""
    found = []
    for key in keys:
        others = [each for each in keys if each != key]
        ordered = rows.select(time, *keys).unique().sort(time, key)
        changes = pl.col(key).ne_missing(pl.col(key).shift()) & pl.col(time).shift().is_not_null()
        turns = ordered.select(changes.over(others or pl.lit(0)).sum()).item()
        series, without = ordered.select(keys).n_unique(), ordered.select(pl.lit(0), *others).n_unique()
        if turns > series - without and sharing(ordered, [time, *others]).height <= turns / 2:
            is_one_counter = any(only_rises(rows, time, others, each) for each in counters)
            found += [key] * (is_one_counter or ordered.height >= _ROWS_IN_A_TURN * turns)
    return found
