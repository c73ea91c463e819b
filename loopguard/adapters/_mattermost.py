from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, slack_style_attachments

_NOTICES = ("system_", "add_bot_teams_channels")
# A webhook posts under its owner's id, and a plugin may too, but that is no person speaking.
_AUTOMATED = ("from_bot", "from_webhook", "from_plugin")


def mattermost(
    payload: object, *, self_id: str, account_id: str | int = "default", edits: bool = False
) -> PairFacts | None:
    """Facts from a websocket frame, as JSON text or decoded, or a bare post. `self_id` is our user id."""
    frame = Fields({"frame": payload}, "mattermost ").embedded("frame")
    if frame.get("event") is None and frame.get("create_at") is not None:
        post = data = frame
    elif frame.get("seq_reply") is not None or frame.text("event") not in (
        "posted",
        *["post_edited"] * edits,
    ):
        return None
    else:
        data = frame.child("data")
        post = data.embedded("post")
    is_edit = bool(post.get("edit_at")) if post is frame else frame.get("event") == "post_edited"
    if (post.optional("type", str) or "").startswith(_NOTICES) or (is_edit and not edits):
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
        sender_is_bot=any(props.get(key) in ("true", True) for key in _AUTOMATED),
        event_id=post.id("id"),
        timestamp_ms=post.time("edit_at" if post.get("edit_at") and is_edit else "create_at"),
        edited=is_edit,
        text=joined(post.optional("message", str), *slack_style_attachments(props.get("attachments"))),
        thread_id=post.optional_id("root_id"),
        sender_name=props.first_text("override_username") or data.first_text("sender_name"),
        conversation_name=data.first_text("channel_display_name", "channel_name"),
    )
