"""The sensor that tells webhooks of failing checks. Where the HTTP API runs, its process does so too."""

import dagster as dg

from lifecycle_pipeline.actions.watching.notifying import notify
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.sensing import running_sensor
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.store.home import Store


def build(blueprint: Blueprint) -> dg.Definitions:
    if not any(dataset.definition.notify for dataset in blueprint.datasets.values()):
        return dg.Definitions()

    @running_sensor(seconds=30)
    def notify_webhooks(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Tells each dataset's webhooks of checks that have failed or recovered."""
        store = Store(here().home, who="Dagster (notify_webhooks)", interface="dagster")
        return dg.SkipReason(str(notify(store, patient=True)))

    return dg.Definitions(sensors=[notify_webhooks])
