"""Reports as JSON."""

import json
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from loopguard.adapters._lines import camel


@cache
def _names(kind: type) -> list[tuple[str, str]]:
    return [(camel(name), name) for name in kind.__slots__]  # type: ignore[attr-defined]


def _plain(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(value)
    return {spelt: getattr(value, name) for spelt, name in _names(value.__class__)}


_encode = json.JSONEncoder(default=_plain).encode


def print_json(report: object) -> None:
    """Print a report with its fields in camelCase. Lists go out an item a line, so they may be any length."""
    write = sys.stdout.write
    write("{")
    for position, (key, value) in enumerate((report if isinstance(report, dict) else _plain(report)).items()):
        write(f"{', ' if position else ''}{_encode(key)}: ")
        if isinstance(value, (list, Iterator)):
            write("[")
            for index, item in enumerate(value):
                write(f"{',' if index else ''}\n  {_encode(item)}")
            write("]")
        else:
            write(_encode(value))
    write("}\n")
