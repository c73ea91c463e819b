"""Runs that one agent causes in another, or in itself, with no chat message between.

Each is judged as a bot's message on the channel `agents`. The conversation is the session in which the chain
of runs began.
"""

from msgspec import Struct

from loopguard._config.channels import AGENTS
from loopguard._gateway_guard import GatewayGuard
from loopguard._model.recent import Recent
from loopguard._model.time import MINUTE, now_ms
from loopguard.openclaw.child.chats import ChatMessage

SUBAGENTS, COMMANDS = "subagents", "commands"  # the senders that stand for all of their kind
_ACCOUNT = "default"
_OVER_AFTER_MS = 10 * MINUTE  # with no run. After that, a session's next run of its own begins a new chain


class Chain(Struct, gc=False):
    origin: str  # the session in which it began
    active_ms: int
    latest_turn: ChatMessage | None = None
    unreported_cost: float = 0  # of sub-agents that have ended before the chain had any turn


class Chains:
    def __init__(self, guard: GatewayGuard) -> None:
        self._guard = guard
        self._by_session: Recent[str, Chain] = Recent()

    def knows(self, session: str) -> bool:
        return session in self._by_session

    def of(self, session: str) -> Chain:
        chain = self._by_session.get(session) or Chain(session, 0)
        self._by_session.put(session, chain)
        return chain

    def join(self, session: str, source: str) -> Chain:
        """Note that a run in `source` has caused one in `session`."""
        chain = self.of(source)
        chain.active_ms = now_ms()
        self._by_session.put(session, chain)
        return chain

    def note_independent_run(self, session: str, forgives: bool) -> None:
        """Note a run that no other run caused. A person's or a cron job's forgives the chain's turns."""
        chain = self.of(session)
        if chain.origin != session and now_ms() - chain.active_ms > _OVER_AFTER_MS:
            self._by_session.put(session, chain := Chain(session, 0))
        if forgives:
            self._guard.check(_message(chain, "person", None, is_bot=False).as_new())

    def judge(self, chain: Chain, sender: str, run_id: str | None) -> ChatMessage:
        """An admitted run is a turn at once, since what it does reaches the next agent with no post."""
        message = _message(chain, sender, run_id, is_bot=True)
        decision = self._guard.check(message.as_new())
        if decision.suppressed:
            message.veto = decision.reason
            return message
        self._guard.check(message.our_answer())
        chain.latest_turn = message
        self.add_cost(chain, 0)
        return message

    def add_cost(self, chain: Chain, cost: float) -> None:
        """For a sub-agent's own run, which is no turn. Its cost goes with the chain's latest or next one."""
        chain.unreported_cost += cost
        if chain.latest_turn and chain.unreported_cost:
            self._guard.check(chain.latest_turn.our_answer(posted=False, cost=chain.unreported_cost))
            chain.unreported_cost = 0


def _message(chain: Chain, sender: str, run_id: str | None, is_bot: bool) -> ChatMessage:
    return ChatMessage(AGENTS, _ACCOUNT, chain.origin, None, sender, is_bot, run_id)
