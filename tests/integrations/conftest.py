import itertools
import sys
from types import ModuleType

import pytest


@pytest.fixture(autouse=True)
def mybot(tmp_path, monkeypatch):
    """The module that the recipes import. Its model says something new each time."""
    monkeypatch.chdir(tmp_path)
    module, numbers = ModuleType("mybot"), itertools.count()
    module.think = lambda text: f"Thought {next(numbers)}"
    module.send = lambda room, text: f"sent{next(numbers)}"
    monkeypatch.setitem(sys.modules, "mybot", module)
    return module
