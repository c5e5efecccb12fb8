"""One townsim server for each test module, and a new episode for each test."""

import pytest

from tests.support.townsim import connect_client


@pytest.fixture(scope="module")
def port(start_townsim):
    return start_townsim()


@pytest.fixture(scope="module")
def client(port):
    return connect_client(port)


@pytest.fixture
def world(client):
    return client.reload_world(False)
