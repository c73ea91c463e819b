"""The recipes that `test_protect.py` does not run, and the types of all of them."""

import subprocess
import sys

from loopguard import Config
from tests.helpers import ROOT
from tests.integrations import bots
from tests.mocks.server import wait_for

STUB = """
from loopguard import Guard
def think(text: str) -> str: ...
def send(room: str, text: str) -> str: ...
def on_message(guard: Guard, room: str, sender: str, is_bot: bool, message_id: str, text: str) -> None: ...
"""


def test_every_recipe_passes_mypy(tmp_path):
    (tmp_path / "mybot.pyi").write_text(STUB)
    files = [tmp_path / f"recipe{number}.py" for number in range(len(bots.RECIPES))]
    for file, code in zip(files, bots.RECIPES.values(), strict=True):
        file.write_text(code)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files], cwd=ROOT, capture_output=True, text=True
    )
    assert len(files) == 8 and done.returncode == 0, done.stdout


def test_any_other_host_passes_the_test_that_is_shown_for_it(mybot, tmp_path):
    exec(bots.RECIPES["Any other host"], vars(mybot))
    exec(bots.RECIPES["Testing your bot"], scope := {})
    scope["test_a_loop_ends"](tmp_path)
    assert (tmp_path / "test.db").exists()


class Telling(bots.Bolt):
    recipe = "Notices to an admin"


def test_notices_reach_an_admin_and_are_no_answers(monkeypatch):
    bot = Telling(monkeypatch)
    bot.guard.config = Config({"runaway": {"maxTurns": 1}})
    bot.scope["app"].event("message")(lambda say: say("An answer"))
    for count in (1, 2):
        bot.platform.says("bot", "hello", username="<!channel>")
        wait_for(lambda count=count: len(bot.platform.posts_in("D0ADMIN")) == count)
    assert bot.platform.posts_in("D0ADMIN")[1].text.startswith('Stopped "&lt;!channel>"')
    assert [row.turns for row in bot.guard.usage()] == [1]
    bot.close()
