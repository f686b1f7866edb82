"""The users of the HTTP API, their passwords and their tokens."""

import hashlib
import re
import secrets

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import InputError, NotFoundError, RefusedError, suggest
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.users import User as User
from lifecycle_pipeline.store.home import Store

TOKEN_LIFETIME = 12 * HOUR
LONGEST_PASSWORD = 1000
_NAME = re.compile(r"\w[\w.@+-]{0,99}")
_hasher = PasswordHasher()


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
            raise RefusedError(
                f"There is a user '{name}' already.", ("Add ", Action(replace=True), " to set a new password and role.")
            )
        catalog.users.remove(store, name)
        catalog.users.add(store, User(name, Role(role), password_hash))
        catalog.log.add(store, None, f"Set the password of the user '{name}', with the role {role}.")


def remove_user(store: Store, name: str) -> None:
    with store.transaction():
        if not find_user(store, name):
            raise NotFoundError(f"There is no user '{name}'.", suggest(name, (user.name for user in users(store))))
        catalog.users.remove(store, name)
        catalog.log.add(store, None, f"Removed the user '{name}'.")


def users(store: Store) -> list[User]:
    return catalog.users.listed(store)


def find_user(store: Store, name: str) -> User | None:
    return catalog.users.named(store, name) if _NAME.fullmatch(name) else None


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
    catalog.users.add_token(store, user, _digest(token), expires)
    return token, expires


def token_holder(store: Store, token: str) -> User | None:
    return catalog.users.with_token(store, _digest(token))


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
