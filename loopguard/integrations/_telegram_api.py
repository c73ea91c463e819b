"""What Telegram's two libraries share: telling what a call to the Bot API has posted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard.integrations._protection import Handled, Protection, in_answer_to

_POSTING = ("send", "editMessage", "forwardMessage", "copyMessage", "answerGuestQuery")


def may_post(method: str) -> bool:
    return method.startswith(_POSTING) and method != "sendChatAction"


class TelegramApi:
    def __init__(self, protection: Protection) -> None:
        self._protection = protection
        self._guest_messages: Recent[object, PairFacts] = Recent()  # by the id of the query to answer

    async def screen(self, update: Any, bot_id: int) -> Handled | None:
        account = self._protection.account_id
        handled = await self._protection.ascreen(
            lambda: adapters.telegram(update, self_id=bot_id, account_id=account, edits=True)
        )
        query = getattr(getattr(update, "guest_message", None), "guest_query_id", None)
        if query and handled and handled.facts:
            self._guest_messages.put(query, handled.facts)
        return handled

    def read_post(
        self, method: str, parameters: Mapping[str, Any], result: Any, bot_id: int
    ) -> PairFacts | None:
        if method == "answerGuestQuery":  # neither the call nor its result says where the answer went
            asked = self._guest_messages.get(parameters.get("guest_query_id"))
            return asked and in_answer_to(asked)
        sent = result[0] if isinstance(result, list) and result else result  # an album is several messages
        account = self._protection.account_id
        if method.startswith(("copyMessage", "forwardMessages")):  # these return only an id
            us, chat = bot_id, parameters["chat_id"]
            topic = parameters.get("message_thread_id")
            return PairFacts(
                channel="telegram",
                account_id=account,
                conversation_id=chat,
                sender_id=us,
                receiver_id=us,
                thread_id=topic and f"{chat}:{topic}",
            )
        if isinstance(sent, bool):
            return None
        post = adapters.telegram(sent, self_id=bot_id, account_id=account, edits=True)
        return post and replace(post, sender_id=post.receiver_id)
