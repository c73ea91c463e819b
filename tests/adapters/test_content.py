"""What a reader sees, who is automated, our own posts, threads and names, on every platform."""

import base64
import json

import aiogram.types
import nio
import pytest
import telegram

from loopguard import adapters
from tests.adapters.test_payloads import MS, adapt, changed
from tests.helpers import DATA

CASES = [json.loads(line) for line in (DATA / "payload-cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_payloads_from_the_platforms_own_sources(case):
    facts = getattr(adapters, case["channel"])(case["payload"], self_id=case["selfId"])
    if (expected := case["expect"]) is None:
        assert facts is None
        return
    found = {"senderIsBot": facts.sender_is_bot, "conversationId": facts.conversation_id}
    found["own"] = facts.sender_id == facts.receiver_id
    assert expected.pop("textHas", "") in (facts.text or "")
    assert {key: found[key] for key in expected} == expected


RICH = [
    {"type": "rich_text", "elements": [{"elements": [{"type": "text", "text": "Thanks"}, {"text": "!"}]}]}
]
BUTTON = {"type": "actions", "elements": [{"type": "button", "value": "hidden", "text": {"text": "Go"}}]}
ATTACHED = [{"fallback": "hidden", "title": "A", "fields": [{"title": "B", "value": "C"}]}, {"fallback": "D"}]
CARD = {"header": {"title": "A"}, "sections": [{"widgets": [{"textParagraph": {"text": "B"}}]}]}
POST = {"zh_cn": {"title": "A", "content": [[{"tag": "a", "text": "B", "href": "hidden"}]]}}


@pytest.mark.parametrize(
    ("platform", "changes", "text"),
    [
        ("slack", {"event__blocks": RICH}, "Thanks!"),
        ("slack", {"event__blocks": [{"type": "header", "text": {"text": "A"}}, BUTTON]}, "A Go"),
        (
            "slack",
            {"event__blocks": [{"type": "divider"}], "event__attachments": ATTACHED},
            "Thanks! A B C D",
        ),
        (
            "discord",
            {"d__embeds": [{"title": "A", "url": "hidden", "fields": [{"name": "B", "value": "C"}]}]},
            "Thanks! A B C",
        ),
        (
            "discord",
            {"d__components": [{"type": 17, "components": [{"type": 10, "content": "A"}]}]},
            "Thanks! A",
        ),
        (
            "discord",
            {"d__poll": {"question": {"text": "A"}}, "d__message_snapshots": [{"message": {"content": "B"}}]},
            "Thanks! A B",
        ),
        ("matrix", {"content__msgtype": "m.image", "content__filename": "hidden.png"}, "Thanks!"),
        (
            "matrix",
            {"content__body": "> <@a:x> hidden\n\nA", "content__m_dot_relates_to": {"m.in_reply_to": {}}},
            "A",
        ),
        (
            "matrix",
            {"type": "m.poll.start", "content": {"m.poll": {"question": {"m.text": [{"body": "A"}]}}}},
            "A",
        ),
        ("googlechat", {"message__cardsV2": [{"cardId": "hidden", "card": CARD}]}, "Thanks! A B"),
        (
            "feishu",
            {"event__message__message_type": "post", "event__message__content": json.dumps(POST)},
            "A B",
        ),
        (
            "telegram",
            {"message__text": None, "message__rich_message": {"blocks": [{"text": ["A", {"text": "B"}]}]}},
            "A B",
        ),
        (
            "telegram",
            {"message__text": None, "message__poll": {"question": "A", "options": [{"text": "B"}]}},
            "A B",
        ),
        ("mattermost", {"data__post__props__attachments": ATTACHED}, "Thanks! A B C D"),
    ],
)
def test_text_is_what_a_reader_sees(platform, changes, text):
    assert adapt(platform, changed(platform, **changes)).text.replace("\n", " ") == text


@pytest.mark.parametrize(
    ("platform", "changes"),
    [
        ("slack", {"event__bot_id": None, "event__subtype": "bot_message"}),
        (
            "slack",
            {
                "event__bot_id": None,
                "event__user": None,
                "event__subtype": "bot_message",
                "event__username": "ci",
            },
        ),
        ("slack", {"event__bot_id": None, "event__user": "USLACKBOT", "event__subtype": "slackbot_response"}),
        ("telegram", {"message__from__is_bot": False, "message__sender_business_bot": {"id": 5}}),
        (
            "telegram",
            {
                "message__from__is_bot": False,
                "message__is_from_offline": True,
                "message__chat__type": "private",
            },
        ),
        (
            "telegram",
            {
                "message__from__id": 777000,
                "message__sender_chat": {"id": -5},
                "message__is_automatic_forward": True,
            },
        ),
        ("mattermost", {"data__post__props": {"from_plugin": "true"}}),
    ],
)
def test_what_is_marked_as_automated_is_a_bot(platform, changes):
    assert adapt(platform, changed(platform, **changes)).sender_is_bot


def pubsub(kind, data):
    encoded = base64.b64encode(json.dumps(data).encode()).decode()
    return {"attributes": {"ce-type": f"google.workspace.chat.{kind}"} if kind else {}, "data": encoded}


@pytest.mark.parametrize(
    ("platform", "payload"),
    [
        ("discord", changed("discord", d__author__system=True)),
        ("telegram", changed("telegram", message__from__id=777000, message__from__is_bot=False)),
        ("mattermost", changed("mattermost", data__post__type="add_bot_teams_channels")),
        ("googlechat", {"message": pubsub("message.v1.updated", {"message": {}})}),
        ("slack", {"ok": False, "error": "channel_not_found"}),
        ("telegram", {"ok": False, "description": "Forbidden"}),
        ("feishu", {"code": 230001, "msg": "invalid"}),
    ],
)
def test_a_platforms_notices_and_failed_posts_are_not_messages(platform, payload):
    assert adapt(platform, payload) is None


@pytest.mark.parametrize(
    ("platform", "payload"),
    [
        ("discord", changed("discord", d__webhook_id="5", d__application_id="1100000000000000001")["d"]),
        ("matrix", {"event_id": "$sent", "room_id": "!r:x"}),
        ("matrix", nio.RoomSendResponse("$sent", "!r:x")),
        ("feishu", {"code": 0, "data": {"message_id": "om_1", "chat_id": "oc", "sender": {"id": "cli_app"}}}),
        ("telegram", {"ok": True, "result": changed("telegram", message__from=None)["message"]}),
        ("mattermost", changed("mattermost", data__post__user_id="oursuserid")["data"]["post"]),
    ],
)
def test_the_response_to_our_post_is_ours(platform, payload):
    facts = adapt(platform, payload)
    assert facts.sender_id == facts.receiver_id and facts.event_id


IN_THREAD = {"rel_type": "m.thread", "event_id": "$root", "m.in_reply_to": {"event_id": "$a"}}
TOPIC = {"message__message_thread_id": 5, "message__is_topic_message": True}
FEISHU_TOPIC = {"event__message__thread_id": "omt", "event__message__root_id": "root"}


@pytest.mark.parametrize(
    ("platform", "changes", "thread", "reply_to"),
    [
        ("slack", {"event__thread_ts": "1.5"}, "C0OPS:1.5", None),
        ("discord", {"d__type": 19, "d__message_reference": {"message_id": "7"}}, None, "7"),
        ("discord", {"d__message_reference": {"type": 1, "message_id": "7"}}, None, None),
        ("matrix", {"content__m_dot_relates_to": IN_THREAD}, "$root", "$a"),
        ("matrix", {"content__m_dot_relates_to": IN_THREAD | {"is_falling_back": True}}, "$root", None),
        (
            "googlechat",
            {"message__thread": {"name": "spaces/AAAA/threads/T"}},
            "spaces/AAAA/messages/T.T",
            None,
        ),
        (
            "googlechat",
            {"message__thread": {"name": "spaces/S/threads/T"}, "message__name": "spaces/S/messages/T.T"},
            None,
            None,
        ),
        ("googlechat", {"message__quotedMessageMetadata": {"name": "q"}}, None, "q"),
        ("feishu", FEISHU_TOPIC | {"event__message__parent_id": "root"}, "root", None),
        ("feishu", {"event__message__root_id": "root", "event__message__parent_id": "root"}, None, "root"),
        ("telegram", TOPIC | {"message__reply_to_message": {"message_id": 5}}, "-1001234:5", None),
        (
            "telegram",
            {"message__message_thread_id": 5, "message__reply_to_message": {"message_id": 5}},
            None,
            "-1001234:5",
        ),
        ("mattermost", {"data__post__root_id": "root"}, "root", None),
    ],
)
def test_threads_and_the_very_message_answered(platform, changes, thread, reply_to):
    facts = adapt(platform, changed(platform, **changes))
    assert (facts.thread_id, facts.reply_to) == (thread, reply_to)


@pytest.mark.parametrize(
    ("platform", "changes", "names"),
    [
        ("slack", {"event__bot_profile": {"name": "Helper"}}, ("Helper", None)),
        ("discord", {"d__member": {"nick": "Helper"}}, ("Helper", None)),
        (
            "googlechat",
            {"message__sender__displayName": "Helper", "space__displayName": "Ops"},
            ("Helper", "Ops"),
        ),
        ("telegram", {"message__chat__title": "Ops"}, ("Helper", "Ops")),
        ("mattermost", {"data__sender_name": "Helper", "data__channel_display_name": 5}, ("Helper", None)),
    ],
)
def test_names(platform, changes, names):
    facts = adapt(platform, changed(platform, **changes))
    assert (facts.sender_name, facts.conversation_name) == names


def test_other_forms_give_the_same_facts():
    update, event = changed("telegram"), changed("googlechat")
    message = event["message"] | {"createTime": event["eventTime"]}
    forms = {
        "telegram": [telegram.Update.de_json(update), aiogram.types.Update.model_validate(update)],
        "matrix": [nio.Event.parse_event(changed("matrix"))],
        "mattermost": [json.dumps(changed("mattermost"))],
        "googlechat": [
            message,
            {"message": message},
            pubsub("message.v1.created", {"message": message}),
            pubsub(None, event),
        ],
    }
    for platform, payloads in forms.items():
        expected = adapt(platform, changed(platform))
        assert expected.timestamp_ms // 1000 == MS // 1000
        assert [adapt(platform, each) for each in payloads] == [expected] * len(payloads)
