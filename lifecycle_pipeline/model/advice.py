"""What to do next, as a value that each interface spells in its own way."""

import json
import shlex
from collections.abc import Iterator
from typing import Literal

# In Dagster, "dagster" is a run of assets, which records its own work on them, and "dagster job" any other run.
Interface = Literal["python", "command", "dagster", "dagster job", "http"]

# By Python function: its command, and its Dagster job if it has one.
ACTIONS: dict[str, tuple[str, str | None]] = {
    **{
        name: (name, name)
        for name in (
            "collect",
            "activate",
            "deactivate",
            "batches",
            "cycles",
            "undo",
            "retract",
            "erase",
            "init",
            "publish",
        )
    },
    "sql": ("sql", None),
    "add_user": ("user add", None),
    "apply": ("apply", "apply_definitions"),
    "assign": ("assign", "assign_strategy"),
    "plan": ("plan", "show_plan"),
    "rebuild_view": ("load-view rebuild", "rebuild_load_view"),
    "restart": ("restart", "restart_rule"),
    "resume": ("resume", "resume_source"),
    "rollback_view": ("load-view rollback", "rollback_load_view"),
    "run_view": ("load-view run", None),
    "run": ("run", "run_cycle"),
    "source_status": ("sources", None),
    "unassign": ("unassign", "unassign_and_archive"),
    "verify": ("verify", "verify"),
}
_ROUTES = {"rebuild_view": "rebuild", "rollback_view": "rollback", "run_view": "start"}
_POSITIONAL = ("dataset", "view", "rule", "batch", "strategy", "definitions", "file", "files")
_FLAGS = {"start": "from", "end": "to", "parameters": "param"}


class Action:
    """A Python function's name with its options. Without a name: options for the action that has just failed."""

    def __init__(self, name: str = "", /, **options: object) -> None:
        assert not name or name in ACTIONS, name
        self.name, self.options = name, options

    def __repr__(self) -> str:
        return repr((self.name, self.options))


Advice = str | tuple[str | Action, ...]


def spelled(advice: Advice, interface: Interface) -> str:
    spell = {"python": _as_call, "command": _as_command, "http": _as_request}.get(interface, _as_job)
    return "".join(part if isinstance(part, str) else spell(part) for part in advice)


def _as_call(action: Action) -> str:
    options = [
        repr(value) if action.name and key in _POSITIONAL else f"{key}={value!r}"
        for key, value in action.options.items()
    ]
    first = ["store"] * (action.name != "init")
    return f"lp.{action.name}({', '.join(first + options)})" if action.name else ", ".join(options)


def _as_command(action: Action) -> str:
    words = " ".join(_words(action))
    return f"'lifecycle {f'{ACTIONS[action.name][0]} {words}'.strip()}'" if action.name else words


def _words(action: Action) -> Iterator[str]:
    for key, value in action.options.items():
        flag = f"--{_FLAGS.get(key, key).replace('_', '-')}"
        if action.name and key in _POSITIONAL:
            yield shlex.quote(str(value))
        elif value is True or key == "yes":
            yield flag
        elif isinstance(value, dict):
            yield from (f"{flag} {shlex.quote(f'{name}={each}')}" for name, each in value.items())
        else:
            yield f"{flag} {shlex.quote(str(value))}"


def job_for(action: Action) -> tuple[str | None, dict[str, object]]:
    """Its Dagster job, if it has a name and a job, and its options as that job's config."""
    options = {"confirm" if key == "yes" else key: value for key, value in action.options.items()}
    if action.name == "run_view":
        return f"load_view_{options.pop('view')}", options
    # That job is given YAML, and the other names an archive by itself.
    options = {
        key: value for key, value in options.items() if key != "definitions" and (key, value) != ("archive", True)
    }
    return ACTIONS[action.name][1] if action.name else None, options


def _as_job(action: Action) -> str:
    job, options = job_for(action)
    if action.name and not job:
        return "the asset sources" if action.name == "source_status" else f"{_as_command(action)} in a terminal"
    config = ", ".join(f"{key}: {value if key == 'confirm' else json.dumps(value)}" for key, value in options.items())
    return f"the job {job}{f' ({config})' * bool(config)}" if job else f"'{config}'"


def _as_request(action: Action) -> str:
    if action.name in _ROUTES:
        return f"POST /zsa/api/v1/loadviews/{action.options['view']}/{_ROUTES[action.name]}"
    if action.name:
        return f"{_as_command(action)} on the server"
    names = {"start": "from", "end": "to"}
    return "&".join(
        "confirm=true" if key == "yes" else f"{names.get(key, key)}={value}" for key, value in action.options.items()
    )
