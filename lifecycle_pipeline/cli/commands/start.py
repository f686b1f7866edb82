"""demo and up."""

from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.commands.serve import ApiHost, BehindTlsProxy, TlsCert, TlsKey
from lifecycle_pipeline.cli.terminal import open_store, say
from lifecycle_pipeline.model.errors import NotFoundError

app = typer.Typer()
_PANEL = "Start"

Port = Annotated[int, typer.Option("--port", "-p", min=1, max=65535, help="The port of Dagster's web UI, on loopback.")]
ApiPort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="The port of the HTTP API. Default: 7003, or else a free one.")
]


@app.command(rich_help_panel=_PANEL)
def demo(
    port: Port = 3000,
    api_port: ApiPort = None,
    folder: Annotated[Path, typer.Option(help="Where the demo keeps its own store.")] = Path("lifecycle_demo"),
) -> None:
    """Generate a few datasets in a store of their own, and watch Dagster age them.

    Example: lifecycle demo
    """
    from shlex import quote

    from lifecycle_pipeline.cli.supervisor import serve
    from lifecycle_pipeline.demo.prepare import prepare_demo

    store = prepare_demo(folder, say)
    say(f"In another terminal, try: LIFECYCLE_HOME={quote(str(folder))} lifecycle status")
    serve(store, port, api_port)


@app.command(rich_help_panel=_PANEL)
def up(
    port: Port = 3000,
    api_port: ApiPort = None,
    host: ApiHost = "127.0.0.1",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    behind_tls_proxy: BehindTlsProxy = False,
) -> None:
    """Start Dagster's web UI and daemon, and the HTTP API, on your store. Sensors collect and age what is due.

    Where there is no store yet, it starts with an empty one. Dagster's UI stays on loopback, whatever --host is.

    Example: lifecycle up --port 3000
    """
    from lifecycle_pipeline.cli.supervisor import serve
    from lifecycle_pipeline.engine.api_address import ApiAddress

    try:
        store = open_store()
    except NotFoundError:
        store = open_store(create=True)
        say(f"There was no store at {store.home}, so this is a new and empty one.")
    serve(store, port, api_port, ApiAddress(host, tls_cert, tls_key, behind_tls_proxy))
