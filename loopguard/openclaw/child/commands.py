"""`/loopguard` in a chat. OpenClaw has decided that it is a command, and that the owner typed it."""

import re
from datetime import timedelta
from typing import Literal, cast, get_args

from loopguard._config.channels import AGENTS
from loopguard._gateway_guard import GatewayGuard
from loopguard._model.decisions import Notice
from loopguard._model.errors import InputError, LoopguardError
from loopguard._model.facts import printable
from loopguard._model.recent import Recent
from loopguard._model.reports import MarkKind
from loopguard._model.scope import Scope
from loopguard._model.time import MINUTE, SECOND, now_ms, parse_duration
from loopguard._prose import reports
from loopguard.adapters._fields import Fields
from loopguard.openclaw.child import hooks
from loopguard.openclaw.child.chats import Chats
from loopguard.openclaw.child.hooks import Inbound
from loopguard.openclaw.child.outbox import PREFIX, harmless

Names = dict[tuple[str, str], str | None]  # by channel and id

_HELP = (
    "Say /loopguard status, release, hold, hold 2h, or mark SENDER bot (or exempt, person or clear). "
    "They act on this room. In a direct chat they act on the latest notice; "
    "or add a notice's tag (like n3), a room's or a bot's name, or all."
)
_MARKS = (*get_args(MarkKind), "clear")
# How Slack and Discord send a typed @name or #room. OpenClaw may add the name after it.
_LINK = re.compile(r"<(?P<kind>[@#])!?(?P<id>[^<>|]+)[^<>]*>.*")
_UNITS = "weeks?|days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[wdhms]"
_DURATION = re.compile(rf"(?:\bfor +)?(?<!\S)(?:[0-9.]+ *(?:{_UNITS}) *)+(?!\S)", re.IGNORECASE)
_SAME_COMMAND_MS = 30 * SECOND
_MOST_LINES = 12
_NOTICES_SEARCHED = 200


class Commands:
    """OpenClaw tells a command's handler little, so this pairs it with the message that came just before."""

    def __init__(self, guard: GatewayGuard, chats: Chats) -> None:
        self._guard, self._chats = guard, chats
        self._expected: Recent[tuple[str, str, str | None], tuple[Inbound, int]] = Recent()
        self._heard_by: Recent[tuple[Scope, str], tuple[set[str], int]] = Recent()  # accounts, and since when

    def expect(self, inbound: Inbound) -> None:
        self._expected.put(
            (inbound.facts.channel, inbound.facts.account_id, inbound.route), (inbound, now_ms())
        )

    def run(self, hook: Fields) -> str | None:
        """The answer; None if another of our accounts has given it already."""
        channel, text = hook.id("channel"), hook.optional("args", str) or ""
        account = hook.optional_id("accountId") or "default"
        key = (channel, account, hook.optional_id("to"))
        inbound, arrived_ms = self._expected.pop(key, (None, 0))
        if inbound is None or now_ms() - arrived_ms > MINUTE:  # it came from the platform's menu of commands
            conversation, is_direct = hooks.chat_of_command(hook)
        else:
            conversation, is_direct = inbound.facts.conversation_id, inbound.is_direct
        here = Scope(channel, None, conversation)
        if self._is_repeat(here, text, account):
            return None
        return _Command(self._guard, self._chats, here, is_direct).run(text)

    def _is_repeat(self, here: Scope, text: str, account: str) -> bool:
        """Each of our accounts in a room hears a command. If one hears it twice, it was typed twice."""
        accounts, first_ms = self._heard_by.get((here, text), (set(), 0))
        is_repeat = now_ms() - first_ms <= _SAME_COMMAND_MS and account not in accounts
        if is_repeat:
            accounts.add(account)
        else:
            self._heard_by.put((here, text), ({account}, now_ms()))
        return is_repeat


class _Command:
    def __init__(self, guard: GatewayGuard, chats: Chats, here: Scope, is_direct: bool) -> None:
        self._guard, self._chats, self._here, self._is_direct = guard, chats, here, is_direct

    def run(self, text: str) -> str:
        verb, _, rest = " ".join(text[:500].split()).partition(" ")
        actions = {"status": self._status, "release": self._release, "hold": self._hold, "mark": self._mark}
        try:
            action = actions.get(verb.lower() or "status")
            lines = action(rest) if action else [_HELP]
        except LoopguardError as error:
            lines = [printable(str(error))]
        return f"{PREFIX} " + harmless("\n".join(lines))

    def _status(self, wanted: str) -> list[str]:
        scope = Scope() if self._is_direct and not wanted else self._selection(wanted)
        guard, filters = self._guard, scope.filters()
        lines = reports.describe_suppressed(guard.inspect(**filters), guard.holds(**filters), now_ms())
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES} more."]
        return [
            *(lines or ["Nothing is stopped or held."]),
            reports.describe_usage(guard.usage(**filters), "$"),
        ]

    def _release(self, wanted: str) -> list[str]:
        scope = self._selection(wanted)
        done = self._guard.release(all=scope == Scope(), **scope.filters())
        speak = "write to the agent in that session" if scope.channel == AGENTS else "mention the bot there"
        restart = f"What was suppressed is not sent again. To start the work again, {speak}."
        return [*reports.describe_release(done), *[restart] * bool(done.pairs or done.holds)]

    def _hold(self, wanted: str) -> list[str]:
        duration = None
        if found := _DURATION.search(wanted):
            short = re.sub(r"([a-z])[a-z]*", r"\1", found[0].lower().removeprefix("for").strip())
            duration, wanted = (
                timedelta(milliseconds=parse_duration(short)),
                wanted.replace(found[0], "").strip(),
            )
        scope = self._selection(wanted)
        held = self._guard.hold(duration, all=scope == Scope(), **scope.filters())
        return [reports.describe_hold(held, held.since_ms), *held.warnings]

    def _mark(self, text: str) -> list[str]:
        wanted, _, kind = text.rpartition(" ")
        if kind.lower() not in _MARKS:
            return [_HELP]
        if notice := self._notice(wanted):
            channel, sender = notice.channel, notice.bot_id
        elif found := self._one_called(wanted, "@", self._senders()):
            channel, sender = found
        else:
            raise InputError(f"No sender called {wanted} has lately been heard, so nothing was changed.")
        self._guard.mark(sender, cast(MarkKind | Literal["clear"], kind.lower()), channel=channel)
        return [reports.describe_mark(channel, sender, kind.lower())]

    def _selection(self, wanted: str) -> Scope:
        if wanted.lower() == "all":
            return Scope()
        if not wanted and not self._is_direct:
            return self._here
        if notice := self._notice(wanted):
            return notice.scope
        if room := self._one_called(wanted, "#", self._rooms()):
            return Scope(room[0], None, room[1])
        if bot := self._one_called(wanted, "@", self._senders()):
            is_here = not self._is_direct and bot[0] == self._here.channel
            return Scope(bot[0], None, self._here.conversation if is_here else None, bot[1])
        raise InputError(f"No room or bot called {wanted} has lately been heard, so nothing was changed.")

    def _notice(self, tag: str) -> Notice | None:
        """The notice with this tag. With none, the latest that was sent; in a room, about that room."""
        if re.fullmatch(r"[nN][0-9]{1,15}", tag):
            if stored := self._guard.notice(int(tag[1:])):
                return stored.notice
        elif tag:
            return None
        else:
            for _, notice, *_ in self._guard.delivered_notices(_NOTICES_SEARCHED):
                if self._is_direct or Scope(notice.channel, None, notice.conversation_id) == self._here:
                    return notice
        raise InputError(f"There is no notice {tag or 'to act on'}. {_HELP}")

    def _rooms(self) -> Names:
        holds = (each.scope for each in self._guard.holds())
        known: Names = {
            (each.channel, each.conversation): None for each in holds if each.channel and each.conversation
        }
        known |= {
            (each.channel, each.conversation_id): each.conversation_name for each in self._guard.inspect()
        }
        return known | self._chats.room_names

    def _senders(self) -> Names:
        holds = (each.scope for each in self._guard.holds())
        known: Names = {(each.channel, each.bot): None for each in holds if each.channel and each.bot}
        known |= {(each.channel, each.sender_id): None for each in self._guard.marks()}
        for pair in self._guard.inspect():
            known |= {(pair.channel, bot): name for bot, name in zip(pair.bots, pair.bot_names, strict=True)}
        return known | self._chats.sender_names

    def _one_called(self, wanted: str, sigil: str, known: Names) -> tuple[str, str] | None:
        """A channel and an id. An exact id wins, since anyone can take a name."""
        if link := _LINK.fullmatch(wanted):
            return (self._here.channel or "", link["id"]) if link["kind"] == sigil else None

        def plain(name: str | None) -> str:
            return harmless(name or "").strip("\"'").lstrip("#＠").casefold()

        # It may have been copied from a notice, which puts an id in brackets and changes some of its signs.
        as_shown = harmless(wanted).strip("()")
        found = [key for key in known if as_shown in (harmless(key[1]), harmless(":".join(key)))]
        found = found or [key for key, name in known.items() if plain(name) == plain(wanted) != ""]
        if len(found) > 1:
            raise InputError(f"Several go by {wanted}. Say which: {', '.join(map(':'.join, found[:6]))}.")
        return found[0] if found else None
