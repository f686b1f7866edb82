"""The positions of database sources, from format 1 to format 2. Kafka's need no change."""

import json
import re

from lifecycle_pipeline.store.home import Store

_OF_DATABASES = "(dataset, source) IN (SELECT dataset, source FROM sources_read WHERE kind = 'database')"


def migrate(store: Store) -> None:
    store.execute("ALTER TABLE sources_read ADD stop TEXT")
    entries = store.rows(f"SELECT dataset, source, key, value FROM positions WHERE {_OF_DATABASES}")
    as_text = {(*place,) for *place, key, value in entries if (key, value) == ("cursor_type", '"String"')}
    for dataset, source, key, written in entries:
        value, changed = json.loads(written), {}
        if key == "window":
            # Its hashes cannot be turned into the new ones. The first poll knows the rows by them.
            changed = {"format 1": value.pop("hashes"), key: value} if value["top"] else {}
            changed["text of format 1"] = True
        elif key.startswith("stretch "):
            # Decimals were packed with their trailing zeros, and would now all look new.
            is_decimal = (dataset, source) in as_text and re.fullmatch(r"'?-?\d+\.\d+'?", value["high"])
            changed = {key: value | {"had": value["rows"]} | ({"cursors": None, "ties": ""} if is_decimal else {})}
        for name, each in changed.items():
            row = (dataset, source, name, json.dumps(each))
            store.execute("INSERT OR REPLACE INTO positions (dataset, source, key, value) VALUES (?, ?, ?, ?)", *row)
    store.execute(f"DELETE FROM positions WHERE key = 'cursor_type' AND {_OF_DATABASES}")
