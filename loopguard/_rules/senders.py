"""Who is speaking."""

from loopguard._model.facts import PairFacts
from loopguard._model.message import SenderKind
from loopguard._model.reports import MarkKind
from loopguard._model.settings import Settings


def classify(facts: PairFacts, settings: Settings, mark: MarkKind | None = None) -> SenderKind:
    """What the operator has said of a sender comes before the platform's bot flag."""
    sender = facts.sender_id
    if sender == facts.receiver_id:
        return "ours"
    if mark == "person":
        return "person"
    if mark == "exempt" or sender in settings.exempt_ids:
        return "exempt"
    if mark == "bot":
        return "bot"
    if sender in settings.person_ids:
        return "person"
    return "bot" if facts.sender_is_bot or sender in settings.bot_ids else "unflagged"
