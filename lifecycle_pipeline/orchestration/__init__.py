"""Dagster's assets, jobs and sensors for a store."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.paths import expanded

if TYPE_CHECKING:
    import dagster as dg


def build_definitions(home: str | Path | None = None, prefix: str | None = None) -> dg.Definitions:
    """For `Definitions.merge` in your own project, on the store at `home` (default: $LIFECYCLE_HOME).

    With a `prefix`, asset keys start with it, and the names of jobs, sensors, schedules and groups with `PREFIX_`.
    """
    # Workers import this package, and need none of the jobs.
    from lifecycle_pipeline.orchestration import factory
    from lifecycle_pipeline.orchestration.site import Site

    if prefix and not re.fullmatch(r"[A-Za-z0-9_]+", prefix):
        raise InputError(f"'{prefix}' will not do as a prefix.", "Dagster's names have letters, digits and _.")
    return factory.build_definitions(
        Site(str(expanded(home).resolve()) if home else None, prefix or "", is_shared=True)
    )
