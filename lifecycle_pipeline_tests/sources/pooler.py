"""PgBouncer in transaction mode, before a real PostgreSQL."""

import signal
from contextlib import contextmanager

from lifecycle_pipeline_tests.orchestration.serving import free_port
from lifecycle_pipeline_tests.sources import servers


@contextmanager
def pgbouncer(server, sessions):
    """All its clients take turns with so many sessions."""
    import psycopg

    program, port = servers._program("pgbouncer", "/usr/sbin"), free_port()

    def connect():
        login = {"user": "reader", "password": servers.PASSWORD, "dbname": "plant"}
        return psycopg.connect(host="127.0.0.1", port=port, prepare_threshold=None, **login)

    settings = {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": "users"}
    settings |= {"auth_type": "scram-sha-256", "pool_mode": "transaction", "default_pool_size": sessions}
    lines = ["[databases]", f"plant = host=127.0.0.1 port={server.port}", "[pgbouncer]", "server_round_robin = 1"]
    with servers._server_folder() as (folder, how):
        (folder / "users").write_text(f'"reader" "{servers.PASSWORD}"\n')
        (folder / "pooler.ini").write_text(
            "\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items())])
        )
        with servers._running([program, "pooler.ini"], how, connect, signal.SIGKILL):
            yield servers.Database("postgresql", port, connect)
