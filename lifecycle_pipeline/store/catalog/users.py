"""The users of the HTTP API, and their `tokens`."""

from dataclasses import dataclass, field

from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    password_hash: str = field(repr=False)


def _where(store: Store, condition: str, *parameters: str | int) -> list[User]:
    found = store.rows(f"SELECT name, role, password_hash FROM users WHERE {condition}", *parameters)
    return [User(name, Role(role), password_hash) for name, role, password_hash in found]


def listed(store: Store) -> list[User]:
    return _where(store, "true ORDER BY name")


def named(store: Store, name: str) -> User | None:
    return next(iter(_where(store, "name = ?", name)), None)


def with_token(store: Store, token_hash: str) -> User | None:
    holder = "name = (SELECT user FROM tokens WHERE hash = ? AND expires > ?)"
    return next(iter(_where(store, holder, token_hash, store.now())), None)


def add(store: Store, user: User) -> None:
    insert(store, "users", name=user.name, role=str(user.role), password_hash=user.password_hash, at=store.now())


def remove(store: Store, name: str) -> None:
    """With their tokens."""
    store.execute("DELETE FROM users WHERE name = ?", name)


def add_token(store: Store, user: User, token_hash: str, expires: int) -> None:
    """Unless the password has changed since `user` was read."""
    with store.transaction():
        store.execute("DELETE FROM tokens WHERE expires <= ?", store.now())
        if named(store, user.name) == user:
            insert(store, "tokens", hash=token_hash, user=user.name, expires=expires)
