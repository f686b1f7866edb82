"""The users of the HTTP API, their passwords and their tokens."""

import hashlib
import re
import secrets
from dataclasses import dataclass, field

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from lifecycle_pipeline.model.errors import InputError, NotFoundError, RefusedError, suggest
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.log import log

TOKEN_LIFETIME = 12 * HOUR
LONGEST_PASSWORD = 1000
_NAME = re.compile(r"\w[\w.@+-]{0,99}")
_hasher = PasswordHasher()


@dataclass(frozen=True)
class User:
    name: str
    role: Role
    password_hash: str = field(repr=False)


def add_user(store: Store, name: str, password: str, role: Role | str = Role.writer, *, replace: bool = False) -> None:
    """With `replace`, an existing user gets this password and role, and their tokens stop working."""
    if not _NAME.fullmatch(name):
        raise InputError(f"'{name}' is not a user name.", "Use up to 100 letters, digits and . _ @ + -")
    if role not in list(Role):
        raise InputError(f"There is no role '{role}'.", suggest(role, Role))
    if not 0 < len(password) <= LONGEST_PASSWORD or not password.isprintable():
        raise InputError(f"A password is one line of 1 to {LONGEST_PASSWORD:,} printable characters.")
    password_hash = _hasher.hash(password)
    with store.transaction():
        if find_user(store, name) and not replace:
            raise RefusedError(f"There is a user '{name}' already.", "Add --replace to set a new password and role.")
        store.execute("DELETE FROM users WHERE name = ?", name)
        store.execute("INSERT INTO users VALUES (?, ?, ?, ?)", name, str(role), password_hash, store.now())
        log(store, None, f"Set the password of the user '{name}', with the role {role}.")


def remove_user(store: Store, name: str) -> None:
    with store.transaction():
        if not find_user(store, name):
            raise NotFoundError(f"There is no user '{name}'.", suggest(name, (user.name for user in users(store))))
        store.execute("DELETE FROM users WHERE name = ?", name)
        log(store, None, f"Removed the user '{name}'.")


def users(store: Store) -> list[User]:
    return _users(store, "true ORDER BY name")


def find_user(store: Store, name: str) -> User | None:
    return next(iter(_users(store, "name = ?", name)), None) if _NAME.fullmatch(name) else None


def check_password(store: Store, name: str, password: str) -> User | None:
    """Slow on purpose, and as slow for a name that does not exist."""
    user, given = find_user(store, name), password.encode(errors="replace")
    if user is None:
        _hasher.hash(given)
        return None
    try:
        _hasher.verify(user.password_hash, given)
    except VerificationError:
        return None
    return user


def issue_token(store: Store, user: User) -> tuple[str, int]:
    """A new token, and when it expires. If the password has changed since `user` was read, it never works."""
    token, expires = secrets.token_hex(32), store.now() + TOKEN_LIFETIME
    with store.transaction():
        store.execute("DELETE FROM tokens WHERE expires <= ?", store.now())
        store.execute(
            "INSERT INTO tokens SELECT ?, name, ? FROM users WHERE password_hash = ?",
            *(_digest(token), expires, user.password_hash),
        )
    return token, expires


def token_holder(store: Store, token: str) -> User | None:
    holder = "name = (SELECT user FROM tokens WHERE hash = ? AND expires > ?)"
    return next(iter(_users(store, holder, _digest(token), store.now())), None)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _users(store: Store, condition: str, *parameters: str | int) -> list[User]:
    found = store.rows(f"SELECT name, role, password_hash FROM users WHERE {condition}", *parameters)
    return [User(name, Role(role), password_hash) for name, role, password_hash in found]
