from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields

_TURN_SUBTYPES = (None, "", "bot_message", "file_share", "thread_broadcast")


def slack(
    payload: object, *, self_id: str, account_id: str | int = "default", self_user_id: str | None = None
) -> PairFacts | None:
    """Facts from a Socket Mode frame, an Events API body, or a bare event.

    `self_id` is our bot id (`B...`), so that both directions name the same pair. `self_user_id` (`U...`)
    also recognises our posts that carry no bot id.
    """
    event = Fields(payload, "slack payload: ")
    if event.text("type") == "events_api":
        event = event.child("payload")
    if event.text("type") == "event_callback":
        event = event.child("event")
    kind = event.text("type")
    if kind not in ("message", "app_mention"):
        if not kind.replace("_", "").isalnum() or not kind.islower():
            raise event.wrong("type", "a Slack event type")
        return None
    if event.optional("subtype", str) not in _TURN_SUBTYPES:
        return None

    me = as_id(self_id, "self_id")
    bot = event.optional_id("bot_id")
    user = event.optional_id("user") if bot else event.id("user")
    conversation = event.id("channel")
    return PairFacts(
        channel="slack",
        account_id=account_id,
        conversation_id=conversation,
        sender_id=me if user is not None and user in (me, self_user_id) else bot or event.id("user"),
        receiver_id=me,
        sender_is_bot=bot is not None,
        # One post can arrive as both a message and a mention, under two envelope ids.
        event_id=f"{conversation}:{event.id('ts')}",
        timestamp_ms=event.time("ts" if event.get("event_ts") is None else "event_ts", 1000),
        text=event.optional("text", str),
    )
