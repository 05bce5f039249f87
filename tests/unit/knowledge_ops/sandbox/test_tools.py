import io
from unittest.mock import AsyncMock

import pytest

from knowledge_ops.sandbox import tools


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def installer(tmp_path, monkeypatch):
    """Stands in for conda-forge."""
    installer = AsyncMock()
    monkeypatch.setattr(tools, "_install", installer)
    monkeypatch.setattr(tools, "_cache_home", lambda: tmp_path)
    return installer


def test_an_install_is_silent_by_default(installer, capfd):
    prefix = tools.install(["a"])
    installer.assert_awaited_once_with(["a"], prefix, show_progress=False)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("stream", "has_bar"), [(io.StringIO, False), (Terminal, True)])
def test_only_the_first_use_installs_and_says_so(installer, stream, has_bar):
    output = stream()
    prefix = tools.install(["a", "b"], output=output)
    assert tools.install(["a", "b"], output=output) == prefix
    installer.assert_awaited_once_with(["a", "b"], prefix, show_progress=has_bar)
    assert output.getvalue() == f"Installing a, b into {prefix}\n"
