"""How work is sent to other machines. It comes from the environment, as the broker's address may hold a password."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec

from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.extras import install_advice

BROKER = "LIFECYCLE_BROKER"
# Checked here, because Celery's own complaints quote parts of the password.
_ADDRESS = re.compile(r"rediss?://([^/?#@\[\]\s]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/\d*)?(\?[^@#\s]*)?")


@dataclass(frozen=True)
class WorkerSettings:
    least_rows: int  # smaller work is done before Celery would have started it
    slice_seconds: int  # a slice that takes longer is given to another worker


def worker_settings() -> WorkerSettings:
    if not _ADDRESS.fullmatch(os.environ.get(BROKER, "")):
        advice = "Set it to redis://:PASSWORD@HOST:6379/0, with signs in the password escaped (%2F for /, %40 for @)."
        raise InputError(f"{BROKER} is not the address of a Redis server.", advice)
    if not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise RefusedError("Workers need the extra 'celery'.", install_advice("celery"))
    return WorkerSettings(_number("LIFECYCLE_WORKERS_FROM_ROWS", 200_000_000), _number("LIFECYCLE_SLICE_SECONDS", 60))


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not int(text):
        raise InputError(f"{variable} is '{text}'.", f"Set it to a whole number above 0, such as {default}.")
    return int(text)
