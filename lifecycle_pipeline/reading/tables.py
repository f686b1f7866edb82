"""A header in mid-file starts a new table, which is read by its own names."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.cells import NO_VALUE, shown
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.header import Row, is_number
from lifecycle_pipeline.reading.names import names_a_time, words_of
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.time_patterns import has_time_cell

_Key = tuple[str, ...]
_MOST_LISTED = 50


def _key(names: Row) -> _Key:
    return tuple(map(folded, column_names(names)))


def _could_name(row: Row, following: Row) -> bool:
    """A row that has lost its values says so in a phrase or the same word, or still has the keys of the next."""
    names = set(map(folded, row))
    times = [cell for cell, below in zip(row, following, strict=True) if has_time_cell([below])]
    is_distinct = len(names) == len(row) and names.isdisjoint([*NO_VALUE, *map(folded, following)])
    return is_distinct and bool(times) and len(words_of(times[0])) < 3


def listed_tables(headers: Iterable[Row]) -> str:
    numbered = islice(enumerate(headers, start=1), _MOST_LISTED)
    return "\n  ".join(f"{number}: {shown(', '.join(names), 100)}" for number, names in numbered)


@dataclass
class Tables:
    """Those met so far, in their order. A header that comes again continues its table."""

    columns: Columns
    chosen: int | None
    names: Row  # of the current one
    seen: dict[_Key, Row] = field(default_factory=dict)
    _names_seen: set[str] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self.enter(self.names)

    def enter(self, names: Row) -> None:
        """A column keeps the spelling that it had first."""
        spelled = {folded(name): name for earlier in reversed(self.seen.values()) for name in earlier}
        self.names = self.seen.setdefault(_key(names), [spelled.get(folded(name), name) for name in names])
        self._names_seen.update(_key(names))

    def knows(self, name: str) -> bool:
        return self.columns.declares(name) or folded(name) in self._names_seen

    def is_header(self, row: Row, following: Row, *, is_comment: bool = False, after_gap: bool = False) -> bool:
        """Known names make one, and so do short names in every place where the row below has a value."""
        filled = [cell for cell in row if cell.strip()]
        if len(filled) < 2 or has_time_cell(filled):
            return False
        known = sum(map(self.knows, set(filled)))
        heads_a_row = len(following) == len(row) and any(is_number(cell) or has_time_cell([cell]) for cell in following)
        if not heads_a_row:
            return known > max(1, len(filled) / 2)
        stands_out = not is_comment and (after_gap or len(row) != len(self.names)) and has_time_cell(following)
        # "Invalid Date" may also stand in a row, but then the row's numbers are there or missing.
        most_words = 2 if len(filled) == len(row) > 2 and sum(map(is_number, following)) > 1 else 1
        names_time = any(len(words_of(cell)) <= most_words and names_a_time(cell) for cell in filled)
        is_prose = is_comment and row[1].startswith(" ") and not following[1].startswith(" ")
        has_names = known > 0 or stands_out or names_time or (not is_prose and _could_name(row, following))
        return known > 1 or (has_names and not any(map(is_number, filled)))

    @property
    def is_wanted(self) -> bool:
        return self.chosen is None or list(self.seen.values())[self.chosen - 1 : self.chosen] == [self.names]

    def check_belongs(self, of_whole_file: Callable[[], "Tables"]) -> None:
        """Unless one is chosen, the tables of a file must all be the dataset's."""
        if self.chosen or self._belongs() or len(tables := of_whole_file().seen) == 1:
            return
        problem = f"It has {len(tables)} tables, each with a header of its own."
        if self.columns.definition:
            problem += f" Table {list(tables).index(_key(self.names)) + 1} does not fit the dataset's fields."
        listed = f"{listed_tables(tables.values())}\n  If one of these is only a note or a bad row, remove that line."
        raise AmbiguousError(problem, listed, ["input.table=NUMBER"])

    def _belongs(self) -> bool:
        columns, first = self.columns, next(iter(self.seen.values()))
        if columns.definition:
            if not columns.has_time(column_names(self.names)):
                return False
            if columns.options.unknown_fields == "add" or not (
                self._has_unknown(self.names) or self._has_unknown(first)
            ):
                return True
            if columns.options.unknown_fields != "ignore":
                return False
        # One table may gain, lose or reorder some columns.
        ours, theirs = set(_key(self.names)), set(_key(first))
        return ours <= theirs or theirs <= ours or 2 * len(ours & theirs) > len(ours | theirs)

    def _has_unknown(self, names: Row) -> bool:
        unnamed = {name for name, cell in zip(column_names(names), names, strict=True) if not cell.strip()}
        return bool(set(self.columns.match(column_names(names)).unknown) - unnamed)

    def check_chosen_exists(self) -> None:
        if (chosen := self.chosen) and chosen > (count := len(self.seen)):
            raise InputError(f"input.table is {chosen}, and it has {count} table{'s' * (count > 1)}.", "Correct that.")
