"""Reducing a text to keyed hashes: enough to tell that it came before, without keeping what it was.

Every step is linear, and only so many characters are split into words. Unicode normalisation is left out
on purpose: it is quadratic on stacked accents, and a bot that repeats itself spells things the same way.
"""

import re
import unicodedata
from zlib import crc32

from msgspec import Struct

_ENDS = 4000  # characters read at each end of a longer text
_DISTINCTIVE_LETTERS = 20

_MENTION = re.compile(r"<[@#!][^<>\s]{1,64}>")  # on Slack and Discord; the digits in it are no figures
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_WORDS_ONLY = bytes(
    code if code > 127 else ord(chr(code).lower()) if chr(code).isalnum() else ord(" ") for code in range(256)
)
_NOT_DIGITS = bytes(code for code in range(256) if code not in b"0123456789")
_NOT_LETTERS = b" 0123456789" + bytes(range(0x80, 0xC0))  # the last are UTF-8's continuation bytes
_SCRIPTS_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class TextDigest(Struct, gc=False):
    fingerprint: int  # a hash of its words
    figures: int | None  # a hash of its digits, if it has any
    distinct_words: int
    is_question: bool
    is_distinctive: bool  # too long for two speakers to say by chance


class _Characters(dict[int, str]):
    """A `str.translate` table for what is not ASCII: letters stay, digits become ASCII, the rest is space."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category, name = unicodedata.category(char), unicodedata.name(char, "")
        if category == "Nd":
            meaning = str(unicodedata.digit(char))
        elif category[0] != "L" and (category not in ("Mn", "Mc") or name.startswith("VARIATION")):
            meaning = " "  # the marks that stay are those that many scripts write vowels with
        else:
            meaning = f" {char} " if name.startswith(_SCRIPTS_WITHOUT_SPACES) else char.casefold()
        if code <= 0xFFFF:  # bounds the table
            self[code] = meaning
        return meaning


_CHARACTERS = _Characters()


def digest_of(text: str, key: bytes) -> TextDigest:
    """Texts that differ only in case, spacing, punctuation or emoji get the same fingerprint."""
    middle = b""
    if len(text) > 2 * _ENDS:
        middle = b"%d" % crc32(text[_ENDS:-_ENDS].encode(errors="replace"))
        text = f"{text[:_ENDS]} {text[-_ENDS:]}"
    words = _words(text)
    joined = b"".join(words)
    # The part that was not split into words counts as figures, so that such a text is taken for idle only
    # if it is said again exactly.
    digits = joined.translate(None, _NOT_DIGITS) + middle
    seed = int.from_bytes(key[:4])
    return TextDigest(
        fingerprint=crc32(joined + middle, seed),
        figures=crc32(digits, seed) if digits else None,
        distinct_words=len(set(words)),
        is_question="?" in text or "？" in text or "؟" in text,
        is_distinctive=len(joined.translate(None, _NOT_LETTERS)) >= _DISTINCTIVE_LETTERS,
    )


def _words(text: str) -> list[bytes]:
    plain = _MENTION.sub(" ", text) if "<" in text else text
    if not plain.isascii():
        plain = _NOT_ASCII.sub(lambda run: run[0].translate(_CHARACTERS), plain)
    # With no words, as in a row of emoji, the signs themselves are all that tells two texts apart.
    return plain.encode().translate(_WORDS_ONLY).split() or text.encode(errors="replace").split()
