"""The user's own application goes on working while its database is read."""

import sqlite3
from contextlib import closing

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.sources import database_sqlite, database_table
from lifecycle_pipeline_tests.sources.pooler import pgbouncer
from lifecycle_pipeline_tests.sources.servers import PASSWORD
from lifecycle_pipeline_tests.sources.tables import SERVERS, create, read_from, rows, start, taken, upto, values

SETTINGS = "SELECT name, setting FROM pg_settings ORDER BY 1"


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
@pytest.mark.parametrize("sessions", [1, 3])
def test_no_setting_stays_in_a_poolers_sessions(store, database, sessions):
    def settings():
        """Of every session, as each open transaction holds another."""
        clients = [pooler.connect() for _ in range(sessions)]
        found = [client.execute(SETTINGS).fetchall() for client in clients]
        for client in clients:
            client.commit()
            client.close()
        return found

    with pgbouncer(database, sessions) as pooler:
        before = settings()
        start(store, pooler, partition_key="host")
        assert settings() == before
        pooler.run(rows([101]))
        assert (taken(store), values(store)) == (1, upto(101))


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_a_query_cannot_write(store, database):
    database.run(rows([1]), "CREATE SEQUENCE IF NOT EXISTS tickets")
    read_from(store, database, query="SELECT id, t, nextval('tickets') AS v FROM readings")
    with pytest.raises(InputError, match="read-only transaction"):
        taken(store)


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_an_account_with_one_connection_reads_many_pages(store, database, monkeypatch):
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 40)
    role = f"CREATE ROLE modest LOGIN CONNECTION LIMIT 1 PASSWORD '{PASSWORD}'"
    database.run(rows(upto(35)), role, "GRANT SELECT ON readings TO modest")
    read_from(store, database, url=database.url("${DB_PASSWORD}").replace("reader", "modest"))
    assert (taken(store), values(store)) == (35, upto(35))


def test_sqlites_writer_is_not_locked_out_while_rows_are_converted(store, sqlite, monkeypatch):
    def converting(*given):
        with closing(sqlite3.connect(sqlite.path, timeout=0)) as writer:
            writer.executescript("INSERT INTO other VALUES (1)")
        written.append(given)
        return convert(*given)

    create(sqlite)
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20100)"
    sqlite.run("CREATE TABLE other (x)", f"{counting} INSERT INTO readings SELECT i, '2024-01-01', 'a', i FROM n")
    read_from(store, sqlite)
    convert, written = database_sqlite._column, []
    monkeypatch.setattr(database_sqlite, "_column", converting)
    assert taken(store) == 20_100
    assert written
