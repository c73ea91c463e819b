"""Who is speaking."""

from loopguard._model.facts import PairFacts
from loopguard._model.message import Sender
from loopguard._model.reports import MarkKind
from loopguard._model.settings import Settings


def classify(facts: PairFacts, settings: Settings, mark: MarkKind | None = None) -> Sender:
    """As when `botIds` and `exemptIds` both name a sender, being exempt wins."""
    sender = facts.sender_id
    if sender == facts.receiver_id:
        return "ours"
    if mark == "exempt" or sender in settings.exempt_ids:
        return "exempt"
    if facts.sender_is_bot or mark == "bot" or sender in settings.bot_ids:
        return "bot"
    return "person"
