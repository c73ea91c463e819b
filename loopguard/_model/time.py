"""The wall clock, and times as people write them. All times are whole milliseconds."""

import re
import time

from loopguard._model.errors import InputError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LATEST = 253_402_300_799_999  # the end of the year 9999
FOREVER = 2**63 - 1  # SQLite's largest integer

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([wdhms]) *")


def now_ms() -> int:
    # Rounded at the microsecond first, so that float error cannot lose a millisecond.
    return round(time.time() * 1e6) // 1000


def parse_duration(text: str) -> int:
    """Read `90s`, `2h` or `1d12h`."""
    total = round(sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text)))
    if _PART.sub("", text) or not 0 < total <= LATEST:
        raise InputError(f"{text!r} is not a duration: write one like 90s, 15m, 2h, 1d or 1h30m")
    return total


def format_duration(ms: int) -> str:
    """The two largest units, rounded up to a second: `45s`, `9m05s`, `2d03h`."""
    ms = -(-max(ms, 0) // SECOND) * SECOND
    for big, small in ("dh", "hm", "ms"):
        whole, rest = divmod(ms, _UNITS[big])
        if whole:
            return f"{whole}{big}{rest // _UNITS[small]:02}{small}" if rest else f"{whole}{big}"
    return f"{ms // SECOND}s"


def format_time(ms: int, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return time.strftime(pattern, time.localtime(min(ms, LATEST) // SECOND))
