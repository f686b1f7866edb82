"""An inferred definition as YAML, with comments for whoever looks it over."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lifecycle_pipeline.engine.definition_file import dumped

_KEY_REMARKS = {
    "timezone": "where days and months start",
    "structure": "a built-in list of metrics",
}
_INPUT_REMARKS = {
    "timezone": "of times without an offset",
    "year": "of a file's first row: change it for the files of a later year",
    "time_marks": "each row is stored at the start of its interval",
    "table": "counted from 1",
    "skip": "columns to pass over",
    "missing": "read as no value, in text too",
    "unit_rows": "below the header, passed over",
    "footer_rows": "lines without a time below the rows, passed over",
}


@dataclass
class Proposal:
    name: str
    written: dict[str, Any]
    rules: Sequence[tuple[str, str]]
    field_remarks: Mapping[str, str]
    input_remarks: Mapping[str, str]
    # Above the definition, and above its input.
    notes: list[str] = field(default_factory=list)
    time_notes: list[str] = field(default_factory=list)
    rejected_lines: list[str] = field(default_factory=list)  # they quote cells


def _flow(value: Any) -> str:
    """As YAML on one line."""
    text = dumped(value if isinstance(value, dict) else [value], one_line=True).strip()
    return text if isinstance(value, dict) else text[1:-1]


def _comment(text: str) -> str:
    return "# " + "".join(filter(str.isprintable, text))


def _remarked(line: str, remark: str | None) -> str:
    return f"{line}  {_comment(remark)}" if remark else line


def commented(proposal: Proposal, *, for_terminal: bool = True) -> Iterator[str]:
    """Only a terminal is shown commands, and cells of the file."""
    name, written = proposal.name, proposal.written
    yield from map(_comment, proposal.notes)
    if for_terminal:
        yield from map(_comment, proposal.rejected_lines)
        yield "# Look it over, then:"
        yield f"#   lifecycle apply {name}.yaml; lifecycle collect {name} FILE; lifecycle activate {name}"
    if not written.keys() & {"strategy", "retention"}:
        written = written | {"strategy": name}
        yield from ("strategies:", f"  {_flow(name)}:")
        yield _remarked(
            "    rules:", "finer summaries would merge too few rows to save space" * (len(proposal.rules) < 3)
        )
        yield from (f"      - {{older_than: {age}, aggregate: {grain}}}" for age, grain in proposal.rules)
        yield "      # - {older_than: 10 years, delete: true}  # without it, the last summaries stay for good"
    yield from ("datasets:", f"  {_flow(name)}:")
    for key, value in written.items():
        if key not in ("input", "fields"):
            yield _remarked(f"    {key}: {_flow(value)}", _KEY_REMARKS.get(key))
    if not written.get("sources"):
        yield f'    # sources: [{{kind: files, path: "incoming/{name}"}}]  # a folder that Dagster watches'
    yield from (f"    {_comment(note)}" for note in proposal.time_notes)
    for section, remarks in (
        ("input", {**_INPUT_REMARKS, **proposal.input_remarks}),
        ("fields", proposal.field_remarks),
    ):
        if written[section]:
            yield _remarked(f"    {section}:", "text and booleans are keys of the summaries" * (section == "fields"))
            for key, value in written[section].items():
                yield _remarked(f"      {_flow(key)}: {_flow(value)}", remarks.get(key))
