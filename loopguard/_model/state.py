"""What the rules remember between messages. The store keeps each value as JSON under these field names.

Renaming or reordering a field changes the database format and needs a migration. `entry` fields hold
the id of a row in the history.
"""

from typing import NamedTuple

from msgspec import Struct

from loopguard._model.facts import Reason


class Cooldown(Struct, gc=False):
    start_ms: int
    until_ms: int
    clock_ms: int  # the local clock when it began, to notice that clock stepping back
    entry: int = 0


class Shelf(Struct, gc=False):
    """A pair's older events, kept as rows so that a large budget does not make a large state."""

    count: int = 0  # rows later than floor_ms
    floor_ms: int = -1  # rows at or before this are forgotten, and await deletion
    newest_ms: int = -1
    serial: int = 0  # rows ever shelved; tells apart events of the same millisecond


class Shelved(NamedTuple):
    """What the shelf holds that bears on one event."""

    expired: int = 0
    counted: int = 0
    duplicate: bool = False


class Stop(Struct, gc=False):
    reason: Reason
    since_ms: int
    until_ms: int
    wait_ms: int
    enforced: bool
    over: bool = False
    entry: int = 0


class Pair(Struct, omit_defaults=True, gc=False):
    budget: int  # the settings at the last event, for reports
    window_ms: int
    times: list[int]  # ascending
    ids: list[str | None]  # one for each time
    cooldowns: tuple[Cooldown, ...] = ()  # ascending; several only after late events
    shelf: Shelf | None = None
    stop: Stop | None = None
    redelivery: Stop | None = None

    def follow_clock(self, now: int) -> None:
        """Restart from `now` any cooldown or stop that the local clock has stepped back out of."""
        for cooldown in self.cooldowns:
            served = self.times and self.times[-1] >= cooldown.until_ms
            if now < cooldown.start_ms and now < cooldown.clock_ms and not served:
                cooldown.until_ms += now - cooldown.start_ms
                cooldown.start_ms = cooldown.clock_ms = now
                self.cooldowns = tuple(sorted(self.cooldowns, key=lambda each: each.start_ms))
        if self.stop:
            self.stop.until_ms = min(self.stop.until_ms, now + self.stop.wait_ms)


class Speaker(Struct, array_like=True, gc=False):
    """One bot's current exchange with one of ours."""

    sender: str
    receiver: str
    spoke_ms: int | None = None
    answered_ms: int | None = None
    waiting: int = 0  # its messages since we last answered it, chunks aside
    turns: int = 0
    share: int = 0  # its answered turns since the conversation was last quiet
    parts: int = 0  # messages in its latest burst of chunks
    prints: list[int] = []
    trips: int = 0  # pair-budget trips in a row
    cooled_ms: int = 0  # when the last of those cooldowns ends


class Conversation(Struct, omit_defaults=True, gc=False):
    speakers: list[Speaker] = []
    busy_ms: int = 0  # when an exchange last went on here
    replied_ms: int = 0
    epoch: int = 0  # people's messages and releases so far; deliveries are counted within one epoch
    has_stops: bool = False
    unfiled: list[int] = []  # fingerprints of the latest events, each delivered once
