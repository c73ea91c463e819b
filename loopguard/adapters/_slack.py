from typing import Any

from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, slack_style_attachments, texts_in

_AUTOMATED = ("bot_message", "slackbot_response")
_NEW_MESSAGES = (None, "", "file_share", "me_message", "thread_broadcast", *_AUTOMATED)
_SLACKBOT, _SLACK_ITSELF = (
    "USLACKBOT",
    "USLACK",
)  # the first says what people set it to; the second gives notices


def slack(
    payload: object, *, self_id: str, account_id: str | int = "default", self_user_id: str | None = None
) -> PairFacts | None:
    """Facts from a Socket Mode frame, an Events API body, a bare event, or the response to our own post.

    `self_id` is our bot id (`B...`), so that both directions name the same pair. `self_user_id` (`U...`)
    also recognises our posts that carry no bot id.
    """
    event = Fields(payload if type(payload) is dict else getattr(payload, "data", payload), "slack payload: ")
    me = as_id(self_id, "self_id")
    if event.get("type") is None and event.get("ok") is not None and event.get("result") is None:
        return _our_post(event, me, account_id)
    if event.text("type") == "events_api":
        event = event.child("payload")
    if event.text("type") == "event_callback":
        event = event.child("event")
    kind, subtype = event.text("type"), event.optional("subtype", str)
    if kind not in ("message", "app_mention"):
        if not kind.replace("_", "").isalnum() or not kind.islower():
            raise event.wrong("type", "a Slack event type")
        return None
    if subtype not in _NEW_MESSAGES or event.get("user") == _SLACK_ITSELF:
        return None

    user, bot = event.optional_id("user"), event.optional_id("bot_id")
    if bot is None and user is None and subtype in _AUTOMATED:  # as old integrations post
        bot = event.optional_id("app_id") or event.optional_id("username")
    sender = me if user is not None and user in (me, self_user_id) else bot or event.id("user")
    is_bot = bot is not None or subtype in _AUTOMATED or user == _SLACKBOT
    return _facts(event, event.id("channel"), event, sender, is_bot, me, account_id)


def _our_post(response: Fields, me: str, account_id: str | int) -> PairFacts | None:
    if not response.get("ok") or response.get("ts") is None:
        return None
    return _facts(
        response.child_or_empty("message"), response.id("channel"), response, me, True, me, account_id
    )


def _facts(
    message: Fields, channel: str, stamps: Fields, sender: str, is_bot: bool, me: str, account_id: str | int
) -> PairFacts:
    thread = message.optional_id("thread_ts")
    has_event_time = "." in str(stamps.get("event_ts"))  # some of Slack's own samples drop the point
    return PairFacts(
        channel="slack",
        account_id=account_id,
        conversation_id=channel,
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=is_bot,
        # One post can arrive as both a message and a mention, under two envelope ids.
        event_id=f"{channel}:{stamps.id('ts')}",
        timestamp_ms=stamps.time("event_ts" if has_event_time else "ts", 1000),
        text=_text(message),
        thread_id=thread and f"{channel}:{thread}",
        sender_name=message.first_text(
            "username", "bot_profile.name", "user_profile.display_name", "user_profile.real_name"
        ),
    )


def _text(message: Fields) -> str | None:
    """Beside blocks, `text` is only for notifications, unless the blocks are that same text, styled."""
    text, attachments = message.optional("text", str), message.get("attachments")
    blocks: Any = message.get("blocks")
    if isinstance(blocks, list) and not (
        text and texts_in(blocks, ("type",))[:1] == ["rich_text"] and len(blocks) == 1
    ):
        text = joined(*texts_in(blocks, ("text", "title", "alt_text", "markdown_text"))) or text
    return joined(text, *slack_style_attachments(attachments)) if attachments else text
