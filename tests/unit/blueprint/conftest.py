import pytest


@pytest.fixture
def file(tmp_path):
    (tmp_path / "stacks").mkdir()
    return tmp_path / "stacks/dev.yaml"
