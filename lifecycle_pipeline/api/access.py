"""Who is asking. A route takes a `Reader`, `Writer` or `Admin`: the store, acting for a user who has that role."""

import base64
import copy
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException
from starlette.requests import HTTPConnection

from lifecycle_pipeline.actions.users import User, token_holder
from lifecycle_pipeline.api.passwords import Passwords, unauthorised
from lifecycle_pipeline.model.errors import NotFoundError
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.sources.stream import stream_of
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

LOGIN_PATH = "/zhb/api/v1/users/public/login"
SCHEMES = {"token": {"type": "apiKey", "in": "header", "name": "token"}, "basic": {"type": "http", "scheme": "basic"}}


async def user_with_password(connection: HTTPConnection, name: str, password: str) -> User:
    passwords: Passwords = connection.app.state.passwords
    return await passwords.check(connection.client.host if connection.client else "", name, password)


async def acting(connection: HTTPConnection, role: Role) -> Store:
    """For a request or a WebSocket. Raises the HTTPException that refuses it."""
    user = await _user(connection)
    if not user.role.covers(role):
        raise HTTPException(403, f"This needs the role {role}, and '{user.name}' has the role {user.role}.")
    return store_for(connection, user.name)


async def sender(connection: HTTPConnection, dataset: str) -> Store:
    """A writer, or anyone if the dataset's stream is open."""
    # Any web page could post to an open stream, so a browser, which names its origin, always has to log in.
    if not {"authorization", "token", "origin"} & {*connection.headers}:
        store = store_for(connection, "anonymous")
        with suppress(NotFoundError):
            if not stream_of(load_dataset(store, dataset).definition).authentication:
                return store
    return await acting(connection, Role.writer)


def store_for(connection: HTTPConnection, name: str) -> Store:
    # The copy shares the threads' connections to the catalog.
    store: Store = copy.copy(connection.app.state.store)
    store.who, store.interface = f"{name} (HTTP)", "http"
    return store


async def _user(connection: HTTPConnection) -> User:
    headers = connection.headers
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    # Agents hold a fixed secret, which InfluxDB's clients send as 'Token USER:PASSWORD'.
    if scheme.lower() == "token" and ":" in encoded and "token" not in headers:
        name, _, password = _as_sent(encoded.strip()).partition(":")
        return await user_with_password(connection, name, password)
    if (token := headers.get("token", encoded.strip() if scheme.lower() == "bearer" else None)) is not None:
        if user := token_holder(connection.app.state.store, token):
            return user
        raise unauthorised(f"The token is unknown or has expired. {LOGIN_PATH} gives a new one.")
    if scheme.lower() == "token":
        raise unauthorised("Send 'Authorization: Token USER:PASSWORD'.")
    if scheme.lower() != "basic":
        raise unauthorised(f"Send a 'token' header from {LOGIN_PATH}, or use basic authentication.")
    try:
        decoded = base64.b64decode(encoded.strip(), validate=True).decode("latin-1")
        name, password = _as_sent(decoded).split(":", 1)
        origin = urlsplit(headers.get("origin", "")).netloc
    except ValueError:
        raise unauthorised("Basic authentication is 'name:password' in Base64.") from None
    # A browser adds a password that it remembers to the requests of any site.
    if "origin" in headers and origin != headers.get("host"):
        raise HTTPException(403, "A page from another site cannot use basic authentication. Send a 'token' header.")
    return await user_with_password(connection, name, password)


def _as_sent(header: str) -> str:
    """Headers are read as Latin-1, which Python's clients and /docs send. Those in Go send UTF-8."""
    with suppress(UnicodeError):
        return header.encode("latin-1").decode()
    return header


def _needing(role: Role) -> Callable[[HTTPConnection], Awaitable[Store]]:
    async def store_for_user(connection: HTTPConnection) -> Store:
        return await acting(connection, role)

    return store_for_user


Reader = Annotated[Store, Depends(_needing(Role.reader))]
Writer = Annotated[Store, Depends(_needing(Role.writer))]
Admin = Annotated[Store, Depends(_needing(Role.admin))]
