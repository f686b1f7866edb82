"""Telling webhooks of checks that fail and recover. A message waits in the catalog until its webhook has taken it."""

import json
import time
from dataclasses import dataclass
from uuid import uuid4

from lifecycle_pipeline.actions.watching.checks import CHECKS, verdicts
from lifecycle_pipeline.actions.watching.status import status_of
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_datasets, unreadable_datasets
from lifecycle_pipeline.store.catalog.notifications import Message
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.servers import turn_to_notify

# Beyond this, a webhook that is away misses some comings and goings, and is told how things stand when it is back.
MOST_WAITING = 1000
_FIRST_RETRY, _LAST_RETRY = MINUTE // 6, 5 * MINUTE
_ROUND_SECONDS = 15


@dataclass(frozen=True)
class Notified:
    sent: int
    waiting: int
    problems: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([f"{counted(self.sent, 'message')} sent, {self.waiting:,} waiting.", *self.problems])


def notify(store: Store, *, patient: bool = False) -> Notified:
    """Runs the checks of datasets with `notify`, and tells their webhooks what has changed.

    If `patient`, a webhook that has just failed is left alone for a while.
    """
    sent, problems = 0, list[str]()
    if not (_watched(store) or catalog.notifications.known_webhooks(store)):
        return Notified(0, 0)
    with turn_to_notify(store) as is_ours:
        if is_ours:
            # Read in our turn: an older list would have us forget what another process has just queued.
            watched = _watched(store)
            _forget_removed_webhooks(store, watched)
            for dataset in watched:
                try:
                    _queue_changes(store, dataset)
                except LifecycleError as error:
                    problems.append(f"'{dataset.name}' could not be checked: {error.problem}")
            sent = _send(store, patient, problems)
    return Notified(sent, sum(catalog.notifications.waiting(store).values()), tuple(problems))


def _watched(store: Store) -> list[Dataset]:
    return [each for each in load_datasets(store) if each.definition.notify]


def _forget_removed_webhooks(store: Store, watched: list[Dataset]) -> None:
    wanted = {(dataset.id, each.webhook) for dataset in watched for each in dataset.definition.notify}
    for dataset_id, webhook in catalog.notifications.known_webhooks(store) - wanted:
        if all(catalog.datasets.ids_of(store, name).dataset != dataset_id for name in unreadable_datasets(store)):
            catalog.notifications.forget(store, dataset_id, webhook)


def _queue_changes(store: Store, dataset: Dataset) -> None:
    found, waiting = verdicts(store, status_of(store, dataset.name)), catalog.notifications.waiting(store)
    for webhook in dict.fromkeys(each.webhook for each in dataset.definition.notify):
        if waiting.get((dataset.id, webhook), 0) < MOST_WAITING:
            failing = catalog.notifications.failing(store, dataset.id, webhook)
            for check, (passed, _) in found.items():
                if passed == (check in failing):
                    body = _body(dataset.name, check, passed, store.now())
                    catalog.notifications.add(store, dataset.id, webhook, check, passed, body)


def _body(dataset: str, check: str, passed: bool, at: int) -> str:
    """Without the check's finding, which may quote a row."""
    text = f"{dataset}: the check {check} has recovered."
    if not passed:
        text = f"{dataset}: the check {check} has failed. It expects this: {CHECKS[check]} "
        text += f"'lifecycle status {dataset} --check' says more."
    facts = {"dataset": dataset, "check": check, "passed": passed, "at": to_text(at)}
    return json.dumps({"id": str(uuid4()), "text": text} | facts)


def _send(store: Store, patient: bool, problems: list[str]) -> int:
    from lifecycle_pipeline.actions.watching.webhook import post

    sent, failed, deadline = 0, set[str](), time.monotonic() + _ROUND_SECONDS
    while time.monotonic() < deadline:
        firsts = (each for each in catalog.notifications.first_of_each_webhook(store) if each.webhook not in failed)
        if not (message := next((each for each in firsts if not patient or _is_due(each, store.now())), None)):
            break
        reason = post(message.webhook, message.body)
        with store.transaction():
            if not catalog.notifications.is_waiting(store, message):
                continue  # its dataset was removed meanwhile
            if reason:
                failed.add(message.webhook)
                problems.append(f"The webhook {message.webhook} did not take a message: {reason}.")
                catalog.notifications.count_failure(store, message)
                if not message.failures:
                    catalog.log.add(store, message.dataset_id, f"{problems[-1]} It is sent again.", "WARNING")
            else:
                sent += 1
                catalog.notifications.remove(store, message)
                told = f"Told the webhook {message.webhook}: {json.loads(message.body)['text']}"
                catalog.log.add(store, message.dataset_id, told, is_routine=True)
    return sent


def _is_due(message: Message, now: int) -> bool:
    wait: int = min(_FIRST_RETRY * 2 ** (message.failures - 1), _LAST_RETRY) if message.failures else 0
    # A clock that was set back must not stop it.
    return not 0 <= now - message.tried_at < wait
