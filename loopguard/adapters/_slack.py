from dataclasses import replace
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
    payload: object,
    *,
    self_id: str,
    account_id: str | int = "default",
    self_user_id: str | None = None,
    self_app_id: str | None = None,
    edits: bool = False,
) -> PairFacts | None:
    """Facts from a Socket Mode frame, an Events API body, a bare event, or the response to our own post.

    `self_id` is our bot id (`B...`), so that both directions name the same pair. `self_user_id` (`U...`)
    also recognises our posts that carry no bot id. `self_app_id` (`A...`) recognises people who post through
    our app; only a bare event lacks it.
    """
    event = Fields(payload if type(payload) is dict else getattr(payload, "data", payload), "slack payload: ")
    me = as_id(self_id, "self_id")
    if event.get("type") is None and event.get("ok") is not None and event.get("result") is None:
        return _our_post(event, me, account_id)
    if event.text("type") == "events_api":
        event = event.child("payload")
    if event.text("type") == "event_callback":
        self_app_id = self_app_id or event.first_text("api_app_id")
        self_user_id = self_user_id or _our_user_in(event)
        event = event.child("event")
    kind = event.text("type")
    if kind not in ("message", "app_mention"):
        if not kind.replace("_", "").isalnum() or not kind.islower():
            raise event.wrong("type", "a Slack event type")
        return None
    is_change = edits and event.get("subtype") == "message_changed"
    is_edit = is_change or (edits and kind == "app_mention" and event.get("edited") is not None)
    message = event.child("message") if is_change else event
    subtype = message.optional("subtype", str)
    if subtype not in _NEW_MESSAGES or message.get("user") == _SLACK_ITSELF:
        return None

    user, bot = message.optional_id("user"), message.optional_id("bot_id")
    if bot is None and user is None and subtype in _AUTOMATED:  # as old integrations post
        bot = message.optional_id("app_id") or message.optional_id("username")
    is_ours = user is not None and user in (me, self_user_id)
    # Slack gives the app's bot id to whatever is posted with a person's token, too.
    is_through_our_app = user is not None and self_app_id is not None and message.get("app_id") == self_app_id
    if is_through_our_app and not is_ours and (self_user_id is not None or bot != me):
        bot, subtype = None, None
    sender = me if is_ours else bot or message.id("user")
    is_bot = bot is not None or subtype in _AUTOMATED or user == _SLACKBOT
    facts = _facts(message, event.id("channel"), message, sender, is_bot, me, account_id)
    return replace(facts, edited=True, timestamp_ms=_time(event)) if is_edit else facts


def _our_user_in(envelope: Fields) -> str | None:
    authorizations = envelope.get("authorizations")
    first = authorizations[0] if isinstance(authorizations, list) and authorizations else None
    return (
        Fields(first, "").first_text("user_id") if isinstance(first, dict) and first.get("is_bot") else None
    )


def _time(event: Fields) -> int | None:
    has_event_time = "." in str(event.get("event_ts"))  # some of Slack's own samples drop the point
    return event.time("event_ts" if has_event_time else "ts", 1000)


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
    return PairFacts(
        channel="slack",
        account_id=account_id,
        conversation_id=channel,
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=is_bot,
        # One post can arrive as both a message and a mention, under two envelope ids.
        event_id=f"{channel}:{stamps.id('ts')}",
        timestamp_ms=_time(stamps),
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
