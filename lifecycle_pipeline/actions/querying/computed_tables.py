"""The tables and columns of users' SQL that are worked out while it runs."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.engine.results import results_over, whole_history_layout
from lifecycle_pipeline.engine.steps.reading import states_for_table
from lifecycle_pipeline.model.eras import eras_of
from lifecycle_pipeline.model.layout import GRAIN, Table
from lifecycle_pipeline.rollup.operations import operations_of
from lifecycle_pipeline.rollup.summaries import finish, no_results
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.sql_views import steps_view
from lifecycle_pipeline.store.tables.streams import Stream

ALL_TIERS = "all_tiers"


def computed_tables(snapshot: Snapshot) -> dict[str, tuple[Stream, dict[str, str]]]:
    """By name, each with the name to show for each of its columns."""
    dataset = snapshot.dataset
    with_steps = (each for each in (*dataset.children, *dataset.history_tables) if each.layout.has_steps)
    return {ALL_TIERS: _all_tiers(snapshot)} | {steps_view(table): _steps(snapshot, table) for table in with_steps}


def _all_tiers(snapshot: Snapshot) -> tuple[Stream, dict[str, str]]:
    layout = whole_history_layout(snapshot.dataset)
    shown = finish(no_results(layout), layout).schema | {GRAIN: pl.String()}
    # Users' names could be taken for patterns, or be found in a filter's text.
    names = {f"c{number}_": name for number, name in enumerate(shown)}

    def frames(wanted: list[str]) -> Iterator[pl.DataFrame]:
        # Which rows there are depends on the steps, so those are always worked out.
        results = (each for each in layout.results if each.steps or each.name in map(names.get, wanted))
        eras = eras_of(snapshot.dataset, snapshot.held, "raw")
        for piece in results_over(snapshot, replace(layout, results=tuple(results)), eras):
            yield pl.DataFrame({stored: piece[names[stored]] for stored in wanted})

    return Stream({stored: shown[name] for stored, name in names.items()}, frames), names


def _steps(snapshot: Snapshot, table: Table) -> tuple[Stream, dict[str, str]]:
    columns = {result: each.column for result, each in operations_of(table.layout).items() if result.steps}
    schema = no_results(table.layout).select(*table.layout.group_ids, *columns.values()).schema

    def frames(wanted: list[str]) -> Iterator[pl.DataFrame]:
        if results := tuple(result for result, column in columns.items() if column in wanted):
            yield from (
                each[wanted] for each in states_for_table(snapshot, table, replace(table.layout, results=results))
            )

    return Stream(schema, frames), {}
