"""How OpenClaw's channels differ in the way they layer settings: one row each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# A room key, read: its rank among keys for the same room (lowest wins), and the room's id.
RoomKey = tuple[int, str]

_SLACK_FORMS = [
    re.compile(form.replace("ID", "([CGD][A-Z0-9]+)"), re.IGNORECASE)
    for form in ("team:[^:]+:channel:ID", "ID", "channel:ID", "slack:ID", r"<#ID(?:\|[^>]*)?>")
]


def _slack_room(key: str) -> RoomKey | None:
    for rank, form in enumerate(_SLACK_FORMS):
        found = form.fullmatch(key.strip())
        if found and (found[1].isupper() or not found[1].isalpha()):  # "general" is a name
            return rank, found[1].upper()
    return None


def _matrix_room(key: str) -> RoomKey | None:
    room = re.sub(r"(?i)^(matrix:)?\s*(room:|channel:)?", "", key.strip()).strip()
    return (0, room) if room.startswith("!") else None


@dataclass(frozen=True, slots=True)
class Channel:
    room_maps: tuple[str, ...] = ("groups",)  # the first that is not empty is used
    room_key: Callable[[str], RoomKey | None] = lambda key: (0, key.strip())  # None: needs the network
    room_hint: str = ""
    room_id: Callable[[str], str] = str
    # An account's room map replaces the channel's, or is laid over it entry by entry or key by key.
    account_rooms: Literal["replace", "entries", "keys"] = "keys"
    wildcard_merges: bool = True  # "*" lies under a room's own entry, rather than being hidden by it
    loose_account_keys: bool = True  # "My Bot" is account my-bot
    default_account_is_base: bool = False
    limits_apply: bool = True  # OpenClaw's four keys count below the shared defaults
    openclaw_blocks: bool = False  # OpenClaw itself takes a block under this channel


AGENTS = "agents"  # in a gateway, the channel of the runs that agents cause in each other
ANY_OTHER = Channel()
CHANNELS = {
    "discord": Channel(room_maps=(), loose_account_keys=False, openclaw_blocks=True),
    "slack": Channel(
        room_maps=("channels",),
        room_key=_slack_room,
        room_hint="the channel's id, like C0123ABCD",
        room_id=str.upper,
        account_rooms="replace",
        loose_account_keys=False,
        openclaw_blocks=True,
    ),
    "matrix": Channel(
        room_maps=("groups", "rooms"),
        room_key=_matrix_room,
        room_hint="the room's id, like !abc:example.org",
        account_rooms="entries",
        wildcard_merges=False,
        openclaw_blocks=True,
    ),
    "googlechat": Channel(
        room_key=lambda key: (0, key) if key.startswith("spaces/") else None,
        room_hint="the space's id, like spaces/AAAA",
        account_rooms="replace",
        wildcard_merges=False,
        loose_account_keys=False,
        default_account_is_base=True,
        openclaw_blocks=True,
    ),
    "feishu": Channel(loose_account_keys=False, limits_apply=False),
    "clickclack": Channel(openclaw_blocks=True),
}


def account_id(text: str) -> str:
    """An account id as OpenClaw normalises it."""
    text = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", text):
        text = re.sub(r"[^a-z0-9_-]+", "-", text).strip("-")[:64]
    return "default" if text in ("", "__proto__", "prototype", "constructor") else text
