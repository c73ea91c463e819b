import json
import os
import traceback

import pytest

from loopguard import Config, ConfigError
from loopguard._config import paths
from tests.helpers import block


@pytest.fixture
def write(tmp_path):
    def writer(name, content):
        path = tmp_path / "config" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return writer


def test_json5_as_people_save_it(write):
    text = b"""\xef\xbb\xbf// caf\xe9\r\n\r\n{channels: {defaults: {botLoopProtection: {
        maxEventsPerWindow: 0x10, windowSeconds: 5., cooldownSeconds: 1, cooldownSeconds: +1e2,}}}}"""
    found = Config(write("a.json", text)).settings("irc")
    assert (found.max_events_per_window, found.window_seconds, found.cooldown_seconds) == (16, 5, 100)


def test_includes_merge_and_remember_their_file(write):
    first = write("parts/first.json5", {"$include": "second.json5"} | block(windowSeconds=1, botIds=["b"]))
    second = write("parts/second.json5", block(windowSeconds=2, cooldownSeconds=3, botIds=["a"]))
    write("seven.json5", 7)
    irc = {"$include": ["parts/second.json5", "parts/first.json5"]}
    root = write(
        "root.json", {"channels": {"irc": irc | block(maxEventsPerWindow={"$include": "seven.json5"})}}
    )
    found = {key: (each.value, each.file) for key, each in Config(root).explain("irc").items() if each.key}
    assert found == {
        "maxEventsPerWindow": (7, str(root)),
        "windowSeconds": (1, str(first)),
        "cooldownSeconds": (3, str(second)),
        "botIds": ({"a", "b"}, str(first)),
    }
    write("parts/second.json5", block(cooldownSeconds=0))
    with pytest.raises(
        ConfigError, match=r"second\.json5: channels\.irc\.botLoopProtection\.cooldownSeconds"
    ):
        Config(root)


@pytest.mark.parametrize(
    ("include", "said"),
    [
        ("../outside.json", "outside the config's folder"),
        ("link.json", "outside the config's folder"),
        ("root.json", "includes itself"),
        ("absent.json", "cannot be read"),
        ("hard.json", "no other hard link"),
        ("pipe", "regular file"),
        ("large.json", "2 MiB"),
        ("a\0b", "NUL"),
        (5, "must be a path"),
    ],
)
def test_includes_that_are_refused(write, include, said):
    root = write("root.json", {"x": {"$include": include}})
    outside = write("../outside.json", {})
    root.with_name("link.json").symlink_to(outside)
    root.with_name("hard.json").hardlink_to(write("twin.json", {}))
    os.mkfifo(root.with_name("pipe"))
    write("large.json", b" " * 2**21 + b"1")
    with pytest.raises(ConfigError, match=said):
        Config(root)


def test_include_roots(write, monkeypatch):
    write("../common/a.json", {"irc": block(windowSeconds=4)})
    monkeypatch.setenv("OPENCLAW_INCLUDE_ROOTS", f"/nowhere{os.pathsep}~/common")
    assert (
        Config(write("r.json", {"channels": {"$include": "../common/a.json"}})).settings("irc").window_seconds
        == 4
    )


def test_ten_includes_deep_load_and_a_bomb_does_not(write):
    files = [write(f"{n}.json", {"$include": f"{n + 1}.json"} if n < 11 else {}) for n in range(12)]
    assert len(Config(files[1]).files) == 11
    with pytest.raises(ConfigError, match="10 includes deep"):
        Config(files[0])
    for n in range(11):
        write(f"{n}.json", {"$include": [f"{n + 1}.json"] * 20})
    with pytest.raises(ConfigError, match="over the limit"):
        Config(files[1])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b'{token: "xoxb-SECRET",\r\n\r\n a: SECRET}', "line 3: not valid JSON5"),
        (b'{token: "xoxb-SECRET"', "left unclosed"),
        (b"// SECRET", "empty"),
        (b'["SECRET"]', "must be an object"),
        (b"{a:" * 5000, "nested too deeply"),
        (b" " * 2**22 + b"{}", "4 MiB"),
        (b'{channels: {slack: {botLoopProtection: {enabled: "SECRET"}}}}', "true or false"),
    ],
    ids=range(7),
)
def test_errors_name_the_file_and_show_none_of_it(write, text, said):
    path = write("openclaw.json", text)
    with pytest.raises(ConfigError, match=f"openclaw.json: .*{said}") as raised:
        Config(path)
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))
    assert "SECRET" not in repr(raised.value.__context__)


@pytest.mark.parametrize(
    ("variables", "existing", "config", "state"),
    [
        ({}, [], ".openclaw/openclaw.json", ".openclaw"),
        ({}, [".clawdbot/clawdbot.json"], ".clawdbot/clawdbot.json", ".clawdbot"),
        ({}, [".clawdbot/openclaw.json", ".openclaw/clawdbot.json"], ".openclaw/clawdbot.json", ".openclaw"),
        ({"OPENCLAW_STATE_DIR": " ~/s "}, [".openclaw/openclaw.json"], "s/openclaw.json", "s"),
        ({"OPENCLAW_STATE_DIR": "s"}, ["s/clawdbot.json"], "s/clawdbot.json", "s"),
        ({"OPENCLAW_CONFIG_PATH": "~/c.json", "OPENCLAW_HOME": "~/h"}, [], "h/c.json", "h/.openclaw"),
        ({"OPENCLAW_HOME": "null", "OPENCLAW_PROFILE": "dev"}, [], ".openclaw/openclaw.json", ".openclaw"),
    ],
)
def test_discovery(variables, existing, config, state, home, monkeypatch):
    monkeypatch.chdir(home)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name in existing:
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).touch()
    assert (paths.config_file(), paths.database_file()) == (
        home / config,
        home / state / "loopguard/loopguard.db",
    )


@pytest.mark.parametrize("value", [r'"C:\Users\me"', r'"\ud83d"', "1e999", "-Infinity", "'a\\\r\nb'"])
@pytest.mark.parametrize("key", ['"other"', "other"])
def test_whatever_openclaw_reads_elsewhere_in_the_file_is_read(write, key, value):
    text = f'{{{key}: {value}, "channels": {json.dumps({"irc": block(windowSeconds=4)})}}}'
    assert Config(write("a.json", text.encode())).settings("irc").window_seconds == 4
