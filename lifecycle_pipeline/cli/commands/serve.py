"""serve and user."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from lifecycle_pipeline.cli.printing import Format, FormatOption, print_records
from lifecycle_pipeline.cli.terminal import open_store, say
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.roles import Role

app = typer.Typer()
user = typer.Typer(help="Add, list and remove the users of the HTTP API.", no_args_is_help=True)
app.add_typer(user, name="user", rich_help_panel="Serve")

UserName = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.")]
ApiHost = Annotated[str, typer.Option(help="The API's address. Any but loopback needs TLS, here or in a proxy.")]
TlsCert = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="The API's PEM certificate.")]
TlsKey = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="Its private key.")]
BehindTlsProxy = Annotated[bool, typer.Option("--behind-tls-proxy", help="A proxy provides the API's TLS.")]


@app.command(rich_help_panel="Serve")
def serve(
    port: Annotated[int, typer.Option("--port", "-p", min=0, max=65535, help="0 takes any free port.")] = 7003,
    host: ApiHost = "127.0.0.1",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    behind_tls_proxy: BehindTlsProxy = False,
) -> None:
    """Serve the HTTP API without Dagster. 'lifecycle up' serves it too.

    Example: lifecycle serve --port 7003
    """
    from lifecycle_pipeline.engine.api_address import ApiAddress

    address = ApiAddress(host, tls_cert, tls_key, behind_tls_proxy)
    # -P keeps the scripts of the current folder from standing in for modules.
    os.execv(sys.executable, [sys.executable, "-P", "-m", *address.arguments(port)])


@user.command()
def add(
    name: UserName,
    role: Annotated[
        Role, typer.Option(help="A reader queries, a writer also sends rows and loads, an admin also rebuilds.")
    ] = Role.writer,
    password_stdin: Annotated[bool, typer.Option("--password-stdin", help="Read the password, do not ask.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Give an existing user a new password and role.")] = False,
) -> None:
    """Add a user.

    Example: lifecycle user add scheduler --password-stdin < password.txt
    """
    from lifecycle_pipeline.actions.users import LONGEST_PASSWORD, add_user

    store = open_store()
    if password_stdin:
        password = sys.stdin.read(LONGEST_PASSWORD + 4).removeprefix("\ufeff").rstrip("\r\n")
    elif sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        raise InputError("There is no terminal to ask for the password.", "Pipe it in, with --password-stdin.")
    add_user(store, name, password, role, replace=replace)
    say(f"'{name}' can now log in, with the role {role}.")


@user.command("list")
def list_users(output: FormatOption = Format.table) -> None:
    """List the users and their roles.

    Example: lifecycle user list
    """
    from lifecycle_pipeline.actions.users import users

    print_records(
        [{"user": each.name, "role": str(each.role)} for each in users(open_store())], ["user", "role"], output
    )


@user.command()
def remove(name: UserName) -> None:
    """Remove a user. Their password and tokens stop working at once.

    Example: lifecycle user remove scheduler
    """
    from lifecycle_pipeline.actions.users import remove_user

    remove_user(open_store(), name)
    say(f"Removed the user '{name}'.")
