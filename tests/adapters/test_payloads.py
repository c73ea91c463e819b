import json
from dataclasses import astuple, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopguard import InputError, adapters
from tests.helpers import T0, damaged
from tests.payloads import SELF_IDS, payloads

MS = T0 + 123


def changed(platform, **changes):
    """The sample with fields set, or dropped for None. A double underscore in a name steps down."""
    payload = payloads(1, MS)[platform]
    if platform == "mattermost":
        payload["data"]["post"] = json.loads(payload["data"]["post"])
    for path, value in changes.items():
        *parents, key = path.replace("_dot_", ".").split("__")
        node = payload
        for name in parents:
            node = node.setdefault(name, {})
        node.pop(key) if value is None else node.update({key: value})
    return payload


def adapt(platform, payload, **more):
    if platform == "matrix":
        more["bot_ids"] = ["@helper:example.org"]
    return getattr(adapters, platform)(payload, self_id=SELF_IDS[platform], account_id="a", **more)


@pytest.mark.parametrize(
    ("platform", "conversation", "sender", "event", "time"),
    [
        ("discord", "1200000000000000001", "1100000000000000002", "1300000000000000001", MS),
        ("slack", "C0OPS", "B0HELPER", "C0OPS:1780000000.123001", MS),
        ("matrix", "!ops:example.org", "@helper:example.org", "$event1", MS),
        ("googlechat", "spaces/AAAA", "users/200", "spaces/AAAA/messages/1", MS),
        ("feishu", "oc_ops", "ou_helper", "om_1", MS),
        ("telegram", "-1001234", "77", "-1001234:1", T0),
        ("mattermost", "town", "otheruserid", "post1", MS),
    ],
)
def test_a_bots_message(platform, conversation, sender, event, time):
    facts = adapt(platform, payloads(1, MS)[platform])
    assert astuple(facts)[:9] == (
        platform,
        conversation,
        sender,
        SELF_IDS[platform],
        "a",
        True,
        event,
        time,
        "Thanks!",
    )


def add_on(event):
    chat = {"eventTime": event["eventTime"], "user": event["message"].pop("sender")}
    chat["messagePayload"] = {"space": event["space"], "message": event["message"]}
    return {"commonEventObject": {"hostApp": "CHAT"}, "chat": chat}


@pytest.mark.parametrize(
    ("platform", "payload"),
    [
        ("discord", changed("discord")["d"]),
        ("discord", changed("discord", d__type=19)),
        ("discord", changed("discord", d__type=20, d__guild_id=None)),
        ("discord", changed("discord", d__webhook_id="5", d__author__bot=None)),
        ("slack", changed("slack")["event"]),
        ("slack", {"type": "events_api", "envelope_id": "x", "payload": changed("slack")}),
        ("slack", changed("slack", event_id="other", event__type="app_mention")),
        ("slack", changed("slack", event__subtype="bot_message", event__user=None, event__event_ts=None)),
        ("matrix", changed("matrix", content__m_dot_relates_to={"rel_type": "m.thread"})),
        ("matrix", changed("matrix", content__m_dot_relates_to="junk")),
        ("googlechat", changed("googlechat", type=None, eventType="MESSAGE", message__sender__type="bot")),
        ("googlechat", changed("googlechat", eventTime="2026-05-28T22:26:40.123456789+02:00")),
        ("googlechat", changed("googlechat", eventTime={"seconds": T0 // 1000, "nanos": 123_456_789})),
        ("googlechat", add_on(changed("googlechat"))),
        ("feishu", changed("feishu")["event"]),
        ("feishu", changed("feishu", event__sender__sender_type="app", event__message__create_time=MS)),
        ("feishu", changed("feishu", event__sender__sender_id={"open_id": "", "user_id": "ou_helper"})),
        ("telegram", changed("telegram")["message"]),
        ("telegram", {"update_id": 1, "business_message": changed("telegram")["message"]}),
        (
            "mattermost",
            changed("mattermost", data__post__channel_id=None, data__post__type="slack_attachment"),
        ),
    ],
)
def test_other_shapes_of_the_same_message(platform, payload):
    assert adapt(platform, payload) == adapt(platform, changed(platform))


@pytest.mark.parametrize(
    ("platform", "changes"),
    [
        ("discord", {"d__author__bot": None}),
        ("discord", {"d__webhook_id": "5", "d__application_id": "466378653216014359"}),
        ("slack", {"event__bot_id": None}),
        ("matrix", {"sender": "@someone:example.org"}),
        ("googlechat", {"message__sender__type": "HUMAN"}),
        ("feishu", {"event__sender__sender_type": "user", "event__message__chat_type": "p2p"}),
        ("telegram", {"message__from__is_bot": False, "message__via_bot": {"id": 5, "is_bot": True}}),
        ("telegram", {"message__from__id": 1087968824, "message__sender_chat": {"id": -1001234}}),
        ("telegram", {"message__from": None, "message__chat__type": "channel"}),
        ("mattermost", {"data__post__props": {"from_bot": "false"}}),
    ],
)
def test_people(platform, changes):
    assert adapt(platform, changed(platform, **changes)).sender_is_bot is False


def test_our_own_slack_posts_by_either_id():
    by_bot = adapt("slack", changed("slack", event__bot_id="B0OURS"))
    by_user = adapt(
        "slack", changed("slack", event__bot_id=None, event__user="U0OURS"), self_user_id="U0OURS"
    )
    assert by_bot.sender_id == by_user.sender_id == by_user.receiver_id


def test_slack_rounds_halves_up():
    assert adapt("slack", changed("slack", event__event_ts="0.062500")).timestamp_ms == 63


def test_a_files_name_is_not_text_and_message_zero_is_no_id():
    assert adapt("matrix", changed("matrix", content__msgtype="m.image")).text is None
    assert adapt("telegram", changed("telegram", message__message_id=0)).event_id is None


@pytest.mark.parametrize(
    ("platform", "payload"),
    [
        ("discord", {"op": 11, "t": None, "d": None}),
        ("discord", changed("discord", t="MESSAGE_UPDATE")),
        ("discord", changed("discord", d__edited_timestamp="2026-01-01T00:00:00Z")["d"]),
        *[("discord", changed("discord", d__type=kind)) for kind in (6, 7, 18, 20, 23)],
        ("slack", {"type": "url_verification", "challenge": "x"}),
        ("slack", changed("slack", event__type="reaction_added")),
        *[("slack", changed("slack", event__subtype=each)) for each in ("message_changed", "channel_join")],
        ("matrix", changed("matrix", content__m_dot_relates_to={"rel_type": "m.replace"})),
        ("matrix", changed("matrix", unsigned__redacted_because={})),
        ("matrix", changed("matrix", content__msgtype="m.key.verification.request")),
        *[
            ("matrix", changed("matrix", type=each))
            for each in ("m.reaction", "m.room.encrypted", "m.room.member")
        ],
        ("googlechat", changed("googlechat", type="CARD_CLICKED")),
        ("googlechat", {"commonEventObject": {"hostApp": "CHAT"}, "chat": {"addedToSpacePayload": {}}}),
        ("feishu", changed("feishu", header__event_type="im.message.reaction.created_v1")),
        ("feishu", {"type": "url_verification", "challenge": "x"}),
        ("telegram", {"update_id": 1, "edited_message": changed("telegram")["message"]}),
        ("telegram", {"update_id": 1, "callback_query": {"message": changed("telegram")["message"]}}),
        ("telegram", changed("telegram", message__text=None, message__pinned_message={"text": "x"})),
        ("mattermost", changed("mattermost", event="post_edited")),
        ("mattermost", changed("mattermost", data__post__type="system_join_channel")),
    ],
)
def test_what_is_not_a_new_message(platform, payload):
    assert adapt(platform, payload) is None


@pytest.mark.parametrize(
    ("platform", "changes", "said"),
    [
        ("discord", {"d__author__id": None}, "d.author.id is missing"),
        ("discord", {"d__author__bot": "yes"}, "d.author.bot must be true or false"),
        ("discord", {"d__timestamp": "noon"}, "d.timestamp must be an ISO 8601 time"),
        ("slack", {"event__channel": ""}, "event.channel must be"),
        ("slack", {"event__bot_id": None, "event__user": None}, "event.user is missing"),
        ("matrix", {"room_id": None}, "pass room_id"),
        ("googlechat", {"space": "spaces/AAAA"}, "space must be an object"),
        ("feishu", {"encrypt": "abc"}, "decrypt"),
        ("feishu", {"event__sender__sender_type": None}, "event.sender.sender_type is missing"),
        ("telegram", {"message__from__is_bot": None}, "message.from.is_bot is missing"),
        ("mattermost", {"data__post": "{"}, "data.post must be"),
    ],
)
def test_a_wrong_shape_names_the_field(platform, changes, said):
    with pytest.raises(InputError, match=said):
        adapt(platform, changed(platform, **changes))


@pytest.mark.parametrize("platform", SELF_IDS)
def test_another_platforms_payload_is_never_a_silent_pass(platform):
    for other, payload in (payloads(1, MS) | {"empty": {}, "list": []}).items():
        if other != platform:
            with pytest.raises(InputError):
                adapt(platform, payload)


@pytest.mark.parametrize("platform", SELF_IDS)
@given(data=st.data())
def test_any_json_gives_a_result_or_an_input_error(platform, data):
    try:
        facts = adapt(platform, data.draw(damaged(changed(platform))))
    except InputError as error:
        assert "Thanks" not in str(error)
    else:
        assert facts is None or facts.channel == platform


EDITS = {
    "discord": {"t": "MESSAGE_UPDATE", "d__edited_timestamp": "2026-05-28T20:26:45+00:00"},
    "slack": {
        "event": {
            "type": "message",
            "subtype": "message_changed",
            "channel": "C0OPS",
            "ts": "1780000005.000000",
        }
        | {"message": payloads(1, MS)["slack"]["event"]}
    },
    "matrix": {
        "event_id": "$edit",
        "origin_server_ts": T0 + 5000,
        "content": {"msgtype": "m.text", "body": "* Thanks!", "m.new_content": {"body": "Thanks!"}}
        | {"m.relates_to": {"rel_type": "m.replace", "event_id": "$event1"}},
    },
    "telegram": {
        "edited_message": payloads(1, MS)["telegram"]["message"] | {"edit_date": T0 // 1000 + 5},
        "message": None,
    },
    "mattermost": {"event": "post_edited", "data__post__edit_at": T0 + 5000},
}


@pytest.mark.parametrize("platform", EDITS)
def test_an_edit_is_read_only_if_asked_for_and_has_its_messages_id(platform):
    edit, original = changed(platform, **EDITS[platform]), adapt(platform, changed(platform), edits=True)
    assert adapt(platform, edit) is None and not original.edited
    assert adapt(platform, edit, edits=True) == replace(original, edited=True, timestamp_ms=T0 + 5000)


@pytest.mark.parametrize(
    ("changes", "sender", "is_bot"),
    [
        ({}, "U0HELPER", False),
        ({"event__app_id": "A0THEIRS"}, "B0HELPER", True),
        ({"event__user": None}, "B0HELPER", True),
        ({"event__bot_id": "B0OURS"}, "B0OURS", True),
        (
            {"event__bot_id": "B0OURS", "authorizations": [{"user_id": "U0OURS", "is_bot": True}]},
            "U0HELPER",
            False,
        ),
        ({"authorizations": [{"user_id": "U0HELPER", "is_bot": True}]}, "B0OURS", True),
    ],
)
def test_a_person_who_posts_through_our_slack_app_is_a_person(changes, sender, is_bot):
    facts = adapt("slack", changed("slack", **{"api_app_id": "A0OURS", "event__app_id": "A0OURS"} | changes))
    assert (facts.sender_id, facts.sender_is_bot) == (sender, is_bot)


def test_a_scheduled_telegram_message_in_a_group_is_a_persons():
    scheduled = changed("telegram", message__from__is_bot=False, message__is_from_offline=True)
    assert not adapt("telegram", scheduled).sender_is_bot
