"""Definitions follow the catalog by themselves."""

import threading

import dagster as dg
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from lifecycle_pipeline.orchestration.blueprint import Blueprint, catalog_fingerprint
from lifecycle_pipeline.orchestration.sensing import running_sensor

_RELOAD_SECONDS = 180


def build(blueprint: Blueprint) -> dg.Definitions:
    reloading = threading.Lock()

    def reload(origin: GrpcServerCodeLocationOrigin) -> None:
        try:
            origin.create_client().reload_code(timeout=_RELOAD_SECONDS)
        finally:
            reloading.release()

    @running_sensor(seconds=5)
    def follow_catalog(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Reloads the assets and jobs when a definition has changed, here or outside Dagster."""
        if catalog_fingerprint() == blueprint.fingerprint:
            return dg.SkipReason("The definitions are up to date.")
        # Asking the code server needs no web address, and both the web server and the daemon notice.
        if not isinstance(origin := context.code_location_origin, GrpcServerCodeLocationOrigin):
            return dg.SkipReason("The catalog has changed. Without a code server, press 'Reload definitions'.")
        if reloading.acquire(blocking=False):
            # The reload ends this very process, so the tick cannot wait for it.
            threading.Thread(target=reload, args=[origin], daemon=True).start()
        return dg.SkipReason("The catalog has changed: reloading.")

    return dg.Definitions(sensors=[follow_catalog])
