from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields


def mattermost(payload: object, *, self_id: str, account_id: str | int = "default") -> PairFacts | None:
    """Facts from a websocket frame, decoded from JSON. `self_id` is our user id."""
    frame = Fields(payload, "mattermost frame: ")
    if frame.get("seq_reply") is not None or frame.text("event") != "posted":
        return None
    data = frame.child("data")
    post = data.embedded("post")
    if (post.optional("type", str) or "").startswith("system_"):
        return None
    props = post.child_or_empty("props")
    return PairFacts(
        channel="mattermost",
        account_id=account_id,
        conversation_id=post.optional_id("channel_id")
        or data.optional_id("channel_id")
        or frame.child_or_empty("broadcast").optional_id("channel_id")
        or post.id("channel_id"),
        sender_id=post.id("user_id"),
        receiver_id=as_id(self_id, "self_id"),
        # A webhook posts under its owner's id, but it is no person speaking.
        sender_is_bot=any(props.get(key) in ("true", True) for key in ("from_bot", "from_webhook")),
        event_id=post.id("id"),
        timestamp_ms=post.time("create_at"),
        text=post.optional("message", str),
    )
