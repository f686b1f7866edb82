import pytest
from argon2 import PasswordHasher, profiles
from fastapi.testclient import TestClient

from lifecycle_pipeline.actions import users
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline.model.roles import Role


@pytest.fixture
def client(store, monkeypatch):
    """Each role has a user of its name, with the password 'pässword'."""
    monkeypatch.setattr(users, "_hasher", PasswordHasher.from_parameters(profiles.CHEAPEST))
    for role in Role:
        users.add_user(store, role.value, "pässword", role)
    with TestClient(build_app(store)) as client:
        yield client
