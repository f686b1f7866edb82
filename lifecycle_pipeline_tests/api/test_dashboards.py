from datetime import timedelta

from lifecycle_pipeline_tests.support import add, define

READER = ("reader", "pässword")


def test_a_dashboards_options_and_pages_of_an_ordered_answer(store, client):
    define(store, (), timezone="+05:30")
    add(store, [("2025-05-01", 9), ("2025-05-28", 1), ("2025-05-29", 3), ("2025-05-30", 2)])
    asked = "/datasets/d/query?by=auto&points=3&from=now-4d&to=1748736000000&order_by=-v_SUM&limit=2"
    first = client.get(f"{asked}&local_times=true", auth=READER)
    rows = first.json() + client.get(first.links["next"]["url"], auth=READER).json()
    assert [(row["t"], row["v_SUM"]) for row in rows] == [
        (f"2025-05-{day}T00:00:00+05:30", value) for day, value in ((29, 3), (30, 2), (28, 1))
    ]
    assert client.get(asked, auth=READER).json()[0]["t"] == "2025-05-28T18:30:00Z"


def test_later_pages_keep_the_first_ones_now(store, clock, client):
    define(store, ())
    add(store, [(f"{clock.now - timedelta(minutes=minutes):%Y-%m-%d %H:%M}", minutes) for minutes in (9, 6, 3)])
    first = client.get("/datasets/d/query?by=raw&from=now-10m&limit=2", auth=READER)
    clock.now += timedelta(minutes=2)
    rows = first.json() + client.get(first.links["next"]["url"], auth=READER).json()
    assert [row["v_SUM"] for row in rows] == [9, 6, 3]
