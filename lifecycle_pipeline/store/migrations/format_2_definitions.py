"""Definitions of format 1, with the defaults that they had then spelled out."""

from typing import Any

_DESCRIBED: dict[str, Any] = {"description": ""}
_RULE = _DESCRIBED | {"delete": False, "every": "1 hour"}
_DATASET = _DESCRIBED | {"layout": "horizontal", "timezone": "UTC", "tags": [], "keys": [], "sources": []}
_DATASET |= {"keep_rejected": "30 days", "keep_raw": {}, "undo_window": "24 hours"}
_INPUT = {"overlap": "refuse", "max_rejected": 0.01, "value_column": "VALUE"}
_INPUT |= {"columns": [], "unit_rows": 0, "skip": [], "missing": [], "rows": "samples"}
_INPUT |= {"time_marks": "start", "footer_rows": 0, "missing_cells": []}
# Format 1 took these for no value in the text fields of CSV, workbooks and parsed text.
_MISSING_CELLS = {"missing_cells": ["NA", "N/A", "n/a", "#N/A", "null", "NULL", "\\N"]}
_FIELD = _DESCRIBED | {"unit": "", "scale": 9}
_VIEW = _DESCRIBED | {"fields": {}, "parameters": {}, "keep": {}, "drain": False, "schedules": [], "timezone": "UTC"}


def in_full(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    if kind == "datasets":
        fields = {name: _FIELD | field for name, field in body.get("fields", {}).items()}
        options = _INPUT | body.get("input", {})
        reads_text = options.get("unknown_fields") == "add" or any(
            each.get("type") == "text" for each in fields.values()
        )
        return _DATASET | body | {"input": options | (_MISSING_CELLS if reads_text else {}), "fields": fields}
    if kind == "strategies":
        return (
            _DESCRIBED | body | {"rules": [rule if isinstance(rule, str) else _RULE | rule for rule in body["rules"]]}
        )
    return {"rules": _RULE, "load_views": _VIEW, "tags": _DESCRIBED}[kind] | body
