"""Keyed fingerprints: enough to tell that something came before, without keeping what it was."""

import re
import unicodedata
from hashlib import blake2b

import msgspec

from loopguard._model.facts import PairFacts

_encode = msgspec.json.Encoder().encode
_EMOJI_NAME = re.compile(r":[a-z0-9_+-]+:")  # how Slack, Discord and Mattermost spell emoji
_ASCII_NON_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())
_EMOJI_MARKS = ("\ufe0e", "\ufe0f")


class _Letters(dict[int, int | None]):
    """A `str.translate` table that keeps letters, and the marks that many scripts write vowels with."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        keep = category[0] == "L" or (category in ("Mn", "Mc") and chr(code) not in _EMOJI_MARKS)
        if code <= 0xFFFF:  # bounds the table
            self[code] = code if keep else None
        return code if keep else None


_LETTERS = _Letters()


class Fingerprints:
    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=key, digest_size=8)

    def of_text(self, text: str | None) -> int:
        """Equal for texts that differ only in case, spacing, punctuation, emoji or digits; 0 for no text."""
        if not text or text.isspace():
            return 0
        text = text.casefold()
        if ":" in text:
            text = _EMOJI_NAME.sub("", text)
        if text.isascii():
            letters = text.encode().translate(None, _ASCII_NON_LETTERS)
        else:
            letters = unicodedata.normalize("NFC", text).translate(_LETTERS).encode()
        return self._hash(letters) & 0xFFFFFFFF | 1

    def of_delivery(self, facts: PairFacts, epoch: int) -> int:
        return self._hash(_encode((epoch, facts.sender_id, facts.receiver_id, facts.event_id)))

    def _hash(self, data: bytes) -> int:
        state = self._keyed.copy()
        state.update(data)
        return int.from_bytes(state.digest(), signed=True)
