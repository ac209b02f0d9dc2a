"""Most tests share one server, each in a schema of its own."""

import uuid
from dataclasses import replace

import pytest

from harness.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def admin(server):
    client = replace(server.admin(), schema=f"s_{uuid.uuid4().hex}")
    server.admin().sql(f"CREATE SCHEMA {client.schema}")
    return client
