"""A suspect: a sender taken for a person, who answers us as tirelessly as only a bot does."""

from loopguard._model.findings import Effect, Finding
from loopguard._model.message import Message
from loopguard._model.state import Person, PersonEvidence
from loopguard._model.time import SECOND
from loopguard._rules.turns import follows

IN_A_ROW = 50
WITHIN_MS = 30 * SECOND


def hear(message: Message, person: Person) -> None:
    if person.replied_ms is not None:
        person.quick_follows = (
            person.quick_follows + 1 if follows(message, person.replied_ms, WITHIN_MS) else 0
        )
        person.replied_ms = None


def check(message: Message, evidence: PersonEvidence) -> Finding | None:
    count = evidence.person.quick_follows
    if count < IN_A_ROW:
        return None
    effect: Effect = "refuse" if message.settings.suspects == "enforce" else "tell"
    return Finding("suspect", "suspect", "bot_in_conversation", effect, count)


def is_close(message: Message, person: Person) -> bool:
    """Whether the sender's next message may be suppressed. One to spare, for a host that hears of it late."""
    return message.settings.suspects == "enforce" and person.quick_follows >= IN_A_ROW - 2
