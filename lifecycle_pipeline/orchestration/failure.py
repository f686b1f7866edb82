"""How a run ends for a reason that users can act on."""

import dagster as dg
from dagster._core.errors import DagsterUserCodeProcessError
from dagster_shared.error import SerializableErrorInfo


class PlainFailure(DagsterUserCodeProcessError, dg.Failure):
    """Its message and links, with no stack trace. Only this kind of error tells Dagster itself what to show of it."""

    def __init__(self, message: str, links: dict[str, dg.UrlMetadataValue] | None = None) -> None:
        shown = SerializableErrorInfo(f"{message}\n", [], dg.Failure.__name__)
        super().__init__(message, links, allow_retries=False, user_code_process_error_infos=[shown])  # type: ignore[no-untyped-call]
