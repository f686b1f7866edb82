"""Looking for text that should be gone."""

import subprocess

import pyarrow.parquet as pq


def files_holding(text, *folders):
    """By their bytes, and for Parquet by what is in its pages and dictionaries, used or not."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        # Closing a SQLite file in this process would drop the locks of its open connections.
        content = subprocess.check_output(["cat", path])
        if path.suffix == ".parquet":
            table = pq.read_table(path, read_dictionary=pq.read_schema(path).names)
            chunks = [chunk for column in table.columns for chunk in column.chunks]
            content += str([getattr(chunk, "dictionary", chunk).to_pylist() for chunk in chunks]).encode()
        found += [path.name] * (text.encode() in content)
    return found
