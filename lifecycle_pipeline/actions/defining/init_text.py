"""An inferred definition as YAML, with comments for whoever looks it over."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lifecycle_pipeline.engine.definition_file import dumped
from lifecycle_pipeline.model.periods import DAY, HOUR
from lifecycle_pipeline.model.sizes import counted, listed_causes
from lifecycle_pipeline.reading.conversion import Conversion

_RULES = (
    (HOUR, [("7 days", "1 hour"), ("3 months", "1 day"), ("2 years", "1 month")]),
    (DAY, [("30 days", "1 day"), ("2 years", "1 month")]),
    (float("inf"), [("2 years", "1 month")]),
)
_KEY_REMARKS = {
    "timezone": "where days and months start",
    "structure": "'lifecycle structures' lists its metrics",
}
_INPUT_REMARKS = {
    "timezone": "of times without an offset",
    "skip": "columns to pass over",
    "missing": "read as no value",
    "unit_rows": "below the header, passed over",
}


@dataclass
class Trial:
    """The file as `collect` would read it."""

    conversion: Conversion
    assumed_western: bool
    # The usual time from one row to the next.
    step: int | None
    rows: int = 0
    causes: Counter[str] = field(default_factory=Counter)


def _flow(value: Any) -> str:
    """As YAML on one line."""
    text = dumped(value if isinstance(value, dict) else [value], one_line=True).strip()
    return text if isinstance(value, dict) else text[1:-1]


def _remarked(line: str, remark: str | None) -> str:
    return f"{line}  # {remark}" if remark else line


def commented(name: str, written: dict[str, Any], remarks: Mapping[str, str], trial: Trial) -> Iterator[str]:
    if trial.assumed_western:
        yield "# Read as Windows-1252. If it is another code page, run init again with --set input.encoding=NAME."
    yield f"# Inferred from {counted(trial.rows + trial.causes.total(), 'row')}. Look it over, then:"
    yield f"#   lifecycle apply {name}.yaml; lifecycle collect {name} FILE; lifecycle activate {name}"
    if trial.causes:
        causes = "".join(filter(str.isprintable, listed_causes(trial.causes)))
        yield f"# {counted(trial.causes.total(), 'row')} of this file would be rejected: {causes}."
        if trial.causes.total() > 1:
            yield "# If they are footers or notes, raise input.max_rejected so that they do not refuse the file."
    if not written.keys() & {"strategy", "retention"}:
        written = written | {"strategy": name}
        rules = next(rules for below, rules in _RULES if (trial.step or 0) < below)
        yield from ("strategies:", f"  {_flow(name)}:", "    rules:")
        yield from (f"      - {{older_than: {age}, aggregate: {grain}}}" for age, grain in rules)
        yield "      # - {older_than: 10 years, delete: true}  # without it, the last summaries stay for good"
    yield from ("datasets:", f"  {_flow(name)}:")
    for key, value in written.items():
        if key not in ("input", "fields"):
            yield _remarked(f"    {key}: {_flow(value)}", _KEY_REMARKS.get(key))
    if not written.get("sources"):
        yield f'    # sources: [{{kind: files, path: "incoming/{name}"}}]  # a folder that Dagster watches'
    if trial.conversion.local_times.were_seen and "timezone" not in written["input"]:
        yield "    # The times have no offset, and are read as UTC. If they are local, set input.timezone."
    for section, notes in (("input", _INPUT_REMARKS), ("fields", remarks)):
        if written[section]:
            yield _remarked(f"    {section}:", "text and booleans are keys of the summaries" * (section == "fields"))
            for key, value in written[section].items():
                yield _remarked(f"      {_flow(key)}: {_flow(value)}", notes.get(key))
