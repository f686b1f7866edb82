import dagster as dg

from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import materialize, page, tick
from lifecycle_pipeline_tests.support import add, define


def test_kept_rows_are_assets_downstream_of_collected(store, instance, tmp_path):
    define(store, keep_raw={"big": {"where": "v > 1", "for": "100 years"}, "cold": {"to": str(tmp_path / "cold")}})
    add(store, [("01-01 10:05", 1), ("01-01 10:10", 2)])
    defs = build_definitions()
    materialize(instance, "d/rule_1", defs=defs)
    tick(instance, "report_changes", defs=defs)
    for name, rows in (("kept_big", 1), ("kept_cold", 2)):
        assert defs.resolve_asset_graph().get(dg.AssetKey(["d", name])).parent_keys == {dg.AssetKey(["d", "collected"])}
        assert f"](/assets/d/{name})" in page(instance, "Datasets/d")[name]
        shown = page(instance, f"d/{name}")
        assert (shown["rows_held"], [each.name for each in shown["dagster/column_schema"].columns]) == (
            rows,
            ["t", "v"],
        )
