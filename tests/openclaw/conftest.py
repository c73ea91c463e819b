import pytest

from tests.openclaw.plugin import Plugin


@pytest.fixture
def plugin(home):
    plugin = Plugin(home)
    plugin.configure(maxEventsPerWindow=1)
    yield plugin
    if plugin.process and plugin.process.returncode is None:
        plugin.stop()


@pytest.fixture
def started(plugin):
    plugin.configure(runaway={"maxTurns": 2})
    plugin.start()
    return plugin
