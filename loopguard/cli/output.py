"""Reports as JSON."""

import json
import sys
from collections.abc import Iterator

from loopguard.adapters._lines import plain

_encode = json.JSONEncoder(default=plain).encode


def print_json(report: object) -> None:
    """Print a report with its fields in camelCase. Lists go out an item a line, so they may be any length."""
    write = sys.stdout.write
    write("{")
    for position, (key, value) in enumerate((report if isinstance(report, dict) else plain(report)).items()):
        write(f"{', ' if position else ''}{_encode(key)}: ")
        if isinstance(value, (list, Iterator)):
            write("[")
            for index, item in enumerate(value):
                write(f"{',' if index else ''}\n  {_encode(item)}")
            write("]")
        else:
            write(_encode(value))
    write("}\n")
