"""Which delivered column feeds which field."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.field import GROUPBY, NUMBER_TYPES
from lifecycle_pipeline.model.input import InputOptions
from lifecycle_pipeline.reading.limits import check_columns

# Text and the names of functions match without a group.
_SQL_WORD = re.compile(r"""'[^']*'|\w+\s*\(|"((?:[^"]|"")*)"|(\w+)""")
METRIC_COLUMNS = ("OBJNM", "OBJNAME")


@lru_cache(maxsize=8192)
def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold().split())


@lru_cache(maxsize=8192)
def _as_word(name: str) -> str:
    # Windows' performance logs name their time column after the zone's offset, which changes with the season.
    return re.sub(r"[ _-]|^#|(?<=^\(pdh)-.*", "", folded(name))


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_[0-9]+", name))


def column_names(header: Sequence[str | None]) -> list[str]:
    """A name of its own for each column, also where the header has none or has one twice."""
    check_columns(len(header))
    names: dict[str, str] = {}
    for number, cell in enumerate(header, start=1):
        name = " ".join((cell or "").split()) or f"column_{number}"
        while folded(name) in names:
            name = f"{name}_{number}"
        names[folded(name)] = name
    return list(names.values())


@dataclass(frozen=True)
class Match:
    fields: Mapping[str, tuple[str, ...]]
    # In the vertical layout, the columns with each row's metric and value.
    vertical: tuple[str, str] | None
    unknown: tuple[str, ...]


def _with_inputs(definition: DatasetDefinition, fields: Iterable[str]) -> set[str]:
    """These, and those that their expressions mention. It goes by words, as only the store parses SQL."""
    found, by_word = list(fields), {name.casefold(): name for name in definition.fields}
    for field in found:
        for quoted, plain in _SQL_WORD.findall(definition.fields[field].expression or ""):
            if (name := by_word.get((quoted.replace('""', '"') or plain).casefold())) and name not in found:
                found.append(name)
    return set(found)


class Columns:
    """Without a definition, as for `init`, every column is wanted."""

    def __init__(self, options: InputOptions, definition: DatasetDefinition | None = None) -> None:
        self.options = options
        self.definition = definition
        self.sources: dict[str, tuple[str, ...]] = {
            name: (field.source,) if isinstance(field.source, str) else field.source or (name,)
            for name, field in (definition.fields if definition else {}).items()
            if field.expression is None
        }
        computed = definition.expressions if definition else {}
        self._metric = (options.metric_column,) if options.metric_column else METRIC_COLUMNS
        self._is_vertical = bool(definition and definition.layout == "vertical")
        vertical = (*self._metric, options.value_column) if self._is_vertical else ()
        read = {_as_word(name) for names in (*self.sources.values(), vertical) for name in names}
        self._declared = read | set(map(_as_word, self.sources))
        parents = {name[:at] for name in read for at, letter in enumerate(name) if letter == "."}
        self._read = read | (self._declared - parents)
        self._skipped = {folded(name) for name in options.skip}
        # Our own exports have these. They are computed again.
        self._derived = set(map(_as_word, computed)) - self._declared
        self.sources |= dict.fromkeys(computed, ())
        # The number fields that a format's own decoder may read, with their decimal marks.
        self.marks: dict[str, str | None] = {}
        self._matches: dict[tuple[str, ...], Match] = {}

    def declares(self, name: str) -> bool:
        return _as_word(name) in self._declared

    def takes_whole(self, name: str) -> bool:
        """Whether an object of this name is one value. It is not for a field `t` that is read from `t.$date`."""
        return _as_word(name) in self._read

    def skips(self, name: str) -> bool:
        """Skipping a JSON path skips all that is below it."""
        steps = folded(name).split(".")
        return _as_word(name) in self._derived or any(
            ".".join(steps[: depth + 1]) in self._skipped for depth in range(len(steps))
        )

    def wants(self, name: str) -> bool:
        ignoring = self.definition is not None and self.options.unknown_fields == "ignore"
        return self.declares(name) or not (ignoring or self.skips(name))

    def has_time(self, names: Iterable[str]) -> bool:
        return self.definition is not None and self.definition.time_field in self.match(names).fields

    def unfilled(self, filled: Collection[str]) -> list[str]:
        """The other fields that are read from columns."""
        return [name for name, sources in self.sources.items() if sources and name not in filled]

    @cached_property
    def of_series(self) -> list[str]:
        """The columns that tell series apart before anything is derived: the keys', and what only keys come from."""
        assert self.definition
        definition, keys = self.definition, self.definition.series_keys
        values = [name for name in definition.fields if name not in keys and definition.operations_of(name)]
        inputs = _with_inputs(definition, keys) - _with_inputs(definition, values) - {definition.time_field}
        return sorted(column for name in {*keys, *inputs} for column in self.sources[name])

    def match(self, names: Iterable[str]) -> Match:
        delivered = tuple(names)
        if delivered not in self._matches:
            self._matches[delivered] = self._match(delivered)
        return self._matches[delivered]

    def _match(self, delivered: tuple[str, ...]) -> Match:
        vertical = (*self._metric, self.options.value_column) if self._is_vertical else ()
        asked = [*(name for names in self.sources.values() for name in names), *vertical]
        found = _pair(asked, delivered)
        fields = {
            field: tuple(map(found.__getitem__, names))
            for field, names in self.sources.items()
            if names and found.keys() >= {*names}
        }
        # Frames and our own exports have the fields' names, whatever `from` says.
        spare = [name for name in delivered if name not in found.values() and not self.skips(name)]
        unread = [field for field, names in self.sources.items() if names and field not in fields]
        fields |= {field: (name,) for field, name in _pair(unread, spare).items()}
        metric = next((found[name] for name in self._metric if name in found), None) if vertical else None
        pair = (metric, found[vertical[-1]]) if metric and vertical[-1] in found else None
        used = {name for names in (*fields.values(), pair or ()) for name in names}
        return Match(fields, pair, tuple(name for name in delivered if name not in used and not self.skips(name)))

    def plain_numbers(self, names: Iterable[str], mark: str = ".") -> dict[str, pl.DataType]:
        """The columns that a format's own decoder may try to read as numbers, which is faster than through text."""
        fields = self.match(names).fields
        uses = Counter(source for sources in fields.values() for source in sources)
        numbers: dict[str, pl.DataType] = {}
        for field, (source, *others) in fields.items():
            if self.definition and field in self.marks and not others and uses[source] == 1:
                kind = self.definition.fields[field].type
                if kind == "integer" or (kind == "float" and self.marks[field] == mark):
                    numbers[source] = pl.Int64() if kind == "integer" else pl.Float64()
        return numbers

    @cached_property
    def float_keys(self) -> set[str]:
        """The JSON keys under which nothing but a float field is read."""
        keys: dict[bool, set[str]] = {True: set(), False: set()}
        for name, field in self.definition.fields.items() if self.definition else ():
            keys[field.type == "float"].update(source.rpartition(".")[2] for source in self.sources[name])
        return keys[True] - keys[False]

    @cached_property
    def text_keys(self) -> set[str]:
        """Patterns for the JSON keys under which a text field may be read, in any spacing."""
        fields = self.definition.fields if self.definition else {}
        sources = (source for name, field in fields.items() if field.type == "text" for source in self.sources[name])
        keys = {re.sub("[ _-]", "", key) for source in sources for key in (source, source.rpartition(".")[2])}
        return {"[ _-]*".join(["", *map(pl.escape_regex, key), ""]) for key in keys}

    def plain_keys(self, names: Iterable[str]) -> dict[str, str]:
        """The text keys that are stored as they come, with no look at their values, by their columns."""
        if (definition := self.definition) is None or definition.keys:
            return {}
        fields = ((definition.fields[name], name, sources) for name, sources in self.match(names).fields.items())
        return {
            sources[0]: name
            for field, name, sources in fields
            if field.type == "text" and len(sources) == 1 and GROUPBY in definition.operations_of(name)
            if (field.min, field.max, field.allowed) == (None, None, None)
        }

    def may_be_numbers(self, names: Iterable[str]) -> set[str]:
        delivered = tuple(names)
        fields = self.definition.fields if self.definition else {}
        others = (
            sources for field, sources in self.match(delivered).fields.items() if fields[field].type not in NUMBER_TYPES
        )
        return set(delivered).difference(*others)


def _pair(asked: Sequence[str], delivered: Sequence[str]) -> dict[str, str]:
    """Exact names first, then other letter case and spacing, then words for an identifier (Wind Dir for wind_dir)."""
    found: dict[str, str] = {}
    spellings: tuple[Callable[[str], str], ...] = (str, folded, _as_word)
    for spell in spellings:
        taken = set(found.values())
        free = {spell(name): name for name in reversed(delivered) if name not in taken}
        found |= {name: free.pop(spell(name)) for name in asked if name not in found and spell(name) in free}
    return found
