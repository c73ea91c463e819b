"""Reading a payload's fields, with errors that name the field and never quote its value."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from loopguard._model.errors import InputError
from loopguard._model.facts import as_id, as_time

T = TypeVar("T", str, int, bool)
_KINDS = {str: "text", int: "an integer", bool: "true or false"}


class Fields:
    """An object in a payload. A field that is null counts as absent."""

    __slots__ = ("_path", "get")

    def __init__(self, value: object, path: str) -> None:
        """`path` is what errors put before a field's name."""
        if type(value) is not dict and not isinstance(value, Mapping):
            raise InputError(f"{path.rstrip('.: ')} must be an object")
        self.get = value.get
        self._path = path

    def wrong(self, key: str, wanted: str) -> InputError:
        return InputError(
            f"{self._path}{key} {'is missing' if self.get(key) is None else 'must be ' + wanted}"
        )

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key), f"{self._path}{key}.")

    def child_or_empty(self, key: str) -> "Fields":
        value = self.get(key)
        return Fields({} if value is None else value, f"{self._path}{key}.")

    def embedded(self, key: str) -> "Fields":
        """An object that may come as JSON inside a string."""
        value = self.get(key)
        try:
            value = json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            raise self.wrong(key, "an object, or JSON text of one") from None
        return Fields(value, f"{self._path}{key}.")

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self.get(key)
        if value is None or (isinstance(value, kind) and isinstance(value, bool) == (kind is bool)):
            return value
        raise self.wrong(key, _KINDS[kind])

    def text(self, key: str) -> str:
        value = self.get(key)
        if isinstance(value, str) and value:
            return value
        raise self.wrong(key, "text")

    def first_text(self, *paths: str) -> str | None:
        """The first text found at a dotted path. For names, where a wrong type must not cost a verdict."""
        for path in paths:
            key, _, inner = path.partition(".")
            value = self.get(key)
            if inner:
                value = value.get(inner) if isinstance(value, dict) else None
            if isinstance(value, str) and value:
                return value
        return None

    def id(self, key: str) -> str:
        try:
            return as_id(self.get(key), "")
        except InputError as error:
            raise InputError(
                f"{self._path}{key}{' is missing' if self.get(key) is None else error}"
            ) from None

    def optional_id(self, key: str) -> str | None:
        value = self.get(key)
        return None if value is None or value == "" else self.id(key)

    def time(self, key: str, scale: int = 1) -> int | None:
        """A time given as a number, or the text of one, in units of `scale` milliseconds."""
        value: Any = self.get(key)
        if value is None:
            return None
        try:
            if isinstance(value, datetime):  # as some libraries give it
                return as_time(value.timestamp() * 1000, key)
            if not isinstance(value, bool):
                return as_time((float(value) * scale + 0.5) // 1, key)  # halves round up, as in JavaScript
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.wrong(key, f"a time since 1970, in {'seconds' if scale > 1 else 'milliseconds'}")

    def iso_time(self, key: str) -> int | None:
        value = self.get(key)
        if value is None:
            return None
        try:
            moment = datetime.fromisoformat(value)
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=UTC)
            return as_time(round(moment.timestamp() * 1e6) // 1000, key)
        except (TypeError, ValueError):
            raise self.wrong(key, "an ISO 8601 time from 1970 on") from None
