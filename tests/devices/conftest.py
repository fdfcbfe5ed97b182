import pytest

from support.sshd import sshd


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as running:
        yield running
