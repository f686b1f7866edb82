"""The Celery app that 'lifecycle worker' runs, and the executor that sends steps to it."""

import os

from dagster_celery import celery_executor
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from kombu.exceptions import OperationalError

from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.worker_settings import BROKER, worker_settings

_ANSWER_SECONDS = 5
_SETTINGS = {
    # A slice stays in Redis until it is done, so that another worker gets it if this one dies.
    "task_acks_late": True,
    "task_reject_on_worker_lost": True,
    "worker_prefetch_multiplier": 1,
    "broker_transport_options": {
        "visibility_timeout": worker_settings().slice_seconds,
        "unacked_restore_interval": 1,
        "unacked_restore_throttle": 1,
        "max_retries": 1,
        "socket_connect_timeout": _ANSWER_SECONDS,
    },
}

app = make_app({"broker": os.environ[BROKER], "backend": os.environ[BROKER], "config_source": _SETTINGS})
create_task(app)

# By the variable's name, so that Dagster's history never holds the password.
executor = celery_executor.configured(
    {"broker": {"env": BROKER}, "backend": {"env": BROKER}, "config_source": _SETTINGS}
)


def require_worker() -> None:
    try:
        answers = app.control.ping(timeout=_ANSWER_SECONDS, limit=1)
    except (OperationalError, ValueError) as error:
        raise RefusedError(f"Redis at {BROKER} cannot be used: {error}", "Check the address and the server.") from None
    if not answers:
        raise RefusedError("No worker answers.", "Start one with 'lifecycle worker'.")
