"""What Dagster loads: everything is built from the catalog of the store at $LIFECYCLE_HOME."""

from lifecycle_pipeline.orchestration.factory import build_definitions

defs = build_definitions()
