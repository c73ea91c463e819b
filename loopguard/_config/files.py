"""Reading JSON5 and its `$include`s. The files hold tokens, so no error quotes any of their content."""

import json
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopguard._config import paths
from loopguard._model.errors import ConfigError
from loopguard._model.facts import printable

MAX_BYTES = 4 * 2**20  # all files together, counted each time they are included
MAX_INCLUDED_BYTES = 2 * 2**20
MAX_INCLUDES = 2000
MAX_INCLUDE_DEPTH = 10
MAX_DEPTH = 100
_NEVER_MERGED = ("__proto__", "prototype", "constructor")


class Node(dict[str, Any]):
    """A config object that knows which file each of its keys came from."""

    __slots__ = ("borrowed", "file")

    def __init__(self, file: str) -> None:
        self.file = file
        self.borrowed: dict[str, str] | None = None

    def file_of(self, key: str) -> str:
        return self.borrowed.get(key, self.file) if self.borrowed else self.file


class Loader:
    """Loads one config. `files` lists the files that it tried to read, the root first."""

    def __init__(self) -> None:
        self.files: list[Path] = []
        self._bytes = 0

    def load(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> Node:
        if isinstance(source, Mapping):
            name, document = "config", self._resolve(source, (), 0)
        else:
            path = Path(os.path.abspath(os.path.expanduser(source)))
            name, document = str(path), self._resolve(self._parse(path), (path,), 0)
        if not isinstance(document, Node):
            raise _error(name, "the config must be an object")
        return document

    def _parse(self, path: Path) -> Any:
        self.files.append(path)
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise _error(path, f"cannot be read: {error.strerror}") from None
        self._bytes += len(data)
        if self._bytes > MAX_BYTES or len(self.files) > MAX_INCLUDES:
            raise _error(path, f"the config is over the limit of 4 MiB or {MAX_INCLUDES} files, in all")
        return _decode(data.decode("utf-8-sig", "replace"), path)

    def _resolve(self, value: Any, chain: tuple[Path, ...], depth: int) -> Any:
        if not isinstance(value, (Mapping, list, tuple)):
            return value
        name = str(chain[-1]) if chain else "config"
        if depth >= MAX_DEPTH:
            raise _error(name, f"nested more than {MAX_DEPTH} deep")
        if not isinstance(value, Mapping):
            return [self._resolve(item, chain, depth + 1) for item in value]
        node = Node(name)
        for key, item in value.items():
            if key != "$include":
                node[str(key)] = self._resolve(item, chain, depth + 1)
        if "$include" not in value:
            return node

        wanted = value["$include"]
        if not chain:
            raise _error(name, "$include works only in a file, not in a mapping")
        if isinstance(wanted, str):
            included = self._include(wanted, chain, depth)
        elif isinstance(wanted, list) and all(isinstance(each, str) for each in wanted):
            included = Node(name)
            for each in wanted:
                included = _merge(included, self._include(each, chain, depth))
        else:
            raise _error(name, "$include must be a path or a list of paths")
        if node and not isinstance(included, Node):
            raise _error(name, "an $include with keys beside it must name a file that holds an object")
        return _merge(included, node) if node else included

    def _include(self, written: str, chain: tuple[Path, ...], depth: int) -> Any:
        if len(written) >= 4096 or "\0" in written:
            raise _error(chain[-1], "an $include path is too long, or has a NUL in it")
        path = Path(os.path.normpath(chain[-1].parent / written))
        roots = [chain[0].parent, *paths.include_roots()]
        real = Path(os.path.realpath(path))
        problem = None
        if not (
            any(path.is_relative_to(os.path.normpath(root)) for root in roots)
            and any(real.is_relative_to(os.path.realpath(root)) for root in roots)
        ):
            problem = "is outside the config's folder and OPENCLAW_INCLUDE_ROOTS"
        elif path in chain:
            problem = "includes itself"
        elif len(chain) > MAX_INCLUDE_DEPTH:
            problem = f"is more than {MAX_INCLUDE_DEPTH} includes deep"
        elif os.path.exists(path):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                problem = "must be a regular file with no other hard link"
            elif status.st_size > MAX_INCLUDED_BYTES:
                problem = "is over the limit of 2 MiB"
        if problem:
            raise _error(chain[-1], f"the $include {path} {problem}")
        return self._resolve(self._parse(path), (*chain, path), depth)


def _decode(text: str, path: Path) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)  # what OpenClaw writes, and a thousand times as fast
    import json5

    try:
        return json5.loads(text)
    except RecursionError:
        problem = "nested too deeply"
    except ValueError as error:
        line = re.match(r"<string>:(\d+)", str(error))
        unclosed = line is None or "end of input" in str(error)
        problem = f"line {line[1] if line else 1}: not valid JSON5 in UTF-8"
        problem += " (empty, or left unclosed)" * unclosed
    # Raised out here, so that the parser's exception, which quotes the file, is not attached.
    raise _error(path, problem)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, list) and isinstance(over, list):
        return base + over
    if not (isinstance(base, Node) and isinstance(over, Node)):
        return over
    borrowed = base.borrowed = base.borrowed or {}
    for key, value in over.items():
        if key not in _NEVER_MERGED:
            base[key] = _merge(base.get(key), value)
            borrowed[key] = over.file_of(key)
    return base


def _error(file: object, problem: str) -> ConfigError:
    return ConfigError(printable(f"{file}: {problem}"))
