"""Model runs, which are what the money goes on: what caused each, whether it may start, and what it cost.

OpenClaw's hook for the start of a run does not say what caused it. Only the start of its prompt does.
"""

import re

from msgspec import Struct, field

from loopguard._gateway_guard import GatewayGuard
from loopguard._model.recent import Recent
from loopguard._model.time import now_ms
from loopguard.adapters._fields import Fields
from loopguard.openclaw.child.chains import COMMANDS, SUBAGENTS, Chain, Chains
from loopguard.openclaw.child.chats import Cause, ChatMessage, Chats

_FROM_A_SESSION = re.compile(r"\[Inter-session message\] sourceSession=(\S+) (?:.* )?sourceTool=(\w+)")
_SUBAGENT = "[Subagent Context]"
_COMMAND_ENDED = ("An async command you ran earlier", "An async command completion event")
_REMINDER = "A scheduled reminder"
_RESUMED = "[System] Your previous turn was interrupted by a gateway restart"
_BATCH = "[Queue"  # several queued messages in one run, or a summary of those that overflowed the queue
_OPENCLAWS_OWN = ("[Inter-session message]", _SUBAGENT, "[System]")
_SUBAGENT_TOOLS = ("subagent_announce", "subagent_settle")
# Those of the `message` tool that say something; the others read, react or manage.
_POSTING_ACTIONS = re.compile(r"send.*|reply|thread-(reply|create)|edit|poll|broadcast|sticker|upload-file")


class _Run(Struct, gc=False):
    message: ChatMessage | None  # what it is charged to; None for a sub-agent's own run
    chain: Chain | None = None  # for a run that no chat message caused
    has_posted: bool = False
    has_cost: bool = False
    started_ms: int = field(default_factory=now_ms)
    has_work_left: bool = True  # its prompt or a tool's result, either of which explains a call to the model
    joined: list[ChatMessage] = []  # bots' messages that kept it going, and have had no post yet


class Runs:
    def __init__(self, guard: GatewayGuard, chats: Chats) -> None:
        self._guard, self._chats, self._chains = guard, chats, Chains(guard)
        self._by_id: Recent[str, _Run] = Recent()
        self._by_session: Recent[str, _Run] = Recent()  # the latest
        self._typed_lookalikes: Recent[str, int] = Recent()  # by session

    def note_typed_lookalike(self, hook: Fields) -> None:
        """Someone may type text that starts like one of OpenClaw's own prompts. Its run is still theirs."""
        session, text = hook.optional_id("SessionKey"), hook.optional("RawBody", str) or ""
        is_typed = hook.child_or_empty("InputProvenance").get("kind") in (None, "external_user")
        if session and is_typed and hook.get("SenderId") is None and _FROM_A_SESSION.match(text.lstrip()):
            self._typed_lookalikes.put(session, self._typed_lookalikes.get(session, 0) + 1)

    def on_start(self, hook: Fields) -> str | None:
        """Returns the reason to veto the run, if there is one. A run of unknown cause is never vetoed."""
        session, prompt = hook.optional_id("sessionKey"), hook.optional("prompt", str) or ""
        trigger, sender = hook.get("trigger"), hook.optional_id("senderId")
        if session is None:
            return None
        self._by_session.pop(session, None)
        if trigger == "heartbeat" and prompt.startswith(_COMMAND_ENDED):
            return self._start_in_chain(hook, session, source=session, sender=COMMANDS)
        if trigger != "user":
            self._chats.note_cause(session, None)
            self._chains.note_independent_run(
                session, forgives=trigger == "cron" or prompt.startswith(_REMINDER)
            )
            return None
        if prompt.startswith(_RESUMED) and (cut_short := self._chats.last_cause.get(session)):
            return self._start_for_chat(hook, session, cut_short, is_resumed=True)
        if sender is not None:  # only a run that someone in a chat caused has one
            batch_size = hook.optional("queued", int) or 0 if prompt.startswith(_BATCH) else None
            cause = self._chats.take_for_run(session, sender, batch_size)
            return self._start_for_chat(hook, session, cause, is_resumed=False)
        self._chats.note_cause(session, None)
        if not prompt.startswith(_OPENCLAWS_OWN) or self._take_typed_lookalike(session):
            self._chains.note_independent_run(
                session, forgives=True
            )  # a person, in the web UI or on the command line
        elif found := _FROM_A_SESSION.match(prompt):
            return self._start_from_session(hook, session, *found.groups())
        elif prompt.startswith(_SUBAGENT):
            self._remember(hook, session, _Run(None, self._chains.of(session)))
        return None

    def on_spawn(self, hook: Fields) -> None:
        child, parent = hook.id("childSessionKey"), hook.id("requesterSessionKey")
        chain = self._chains.join(child, source=parent)
        if (run := self._by_session.get(child)) and run.message is None:  # its run began before this report
            run.chain = chain

    def on_tool(self, hook: Fields) -> None:
        if run := self._run_of(hook):
            run.has_work_left = True

    def on_model_call(self, hook: Fields) -> None:
        """OpenClaw feeds new messages to a run that is under way, so a bot can prolong one for ever.

        A call that comes when the model had finished is for such a message, and counts as a run of its own.
        """
        run, session = self._run_of(hook), hook.optional_id("sessionKey")
        if run is None or session is None:
            return
        if not run.has_work_left and (message := self._chats.take_joined(session, since_ms=run.started_ms)):
            run.joined.append(message)
            self._guard.check(message.our_answer(posted=False, cost=0))  # the whole cost comes at the end
        run.has_work_left = False

    def on_post(self, hook: Fields) -> None:
        """Three hooks report posts, since none sees every way of replying."""
        run = self._run_of(hook)
        if run is None or not _POSTING_ACTIONS.fullmatch(hook.first_text("action") or "send"):
            return
        is_second_report = hook.get("hook") == "message_sent" and run.has_posted
        if run.message and run.chain is None and not is_second_report:
            answered = run.joined.pop(0) if run.has_posted and run.joined else run.message
            run.has_posted = True
            self._guard.check(answered.our_answer(text=hook.first_text("text")))
        if not run.has_cost:  # on some backends, this estimate for the whole run is the only cost there is
            self.on_cost(hook)

    def on_cost(self, hook: Fields) -> None:
        run, cost = self._run_of(hook), hook.get("cost")
        # OpenClaw gives 0 for a model that it has no prices for, which is not knowing the cost.
        if run is None or not isinstance(cost, (int, float)) or cost <= 0:
            return
        run.has_cost = True
        if run.message:
            self._guard.check(run.message.our_answer(posted=False, cost=cost))
        elif run.chain:
            self._chains.add_cost(run.chain, cost)

    def _start_for_chat(
        self, hook: Fields, session: str, cause: Cause | None, is_resumed: bool
    ) -> str | None:
        is_persons = cause is not None and cause.message.is_person
        self._chains.note_independent_run(session, forgives=is_persons and not is_resumed)
        if cause is None:
            return None
        message = cause.message
        # Its bot may have been held or stopped while it waited in the queue. A cooldown does not count, since
        # this message was within the budget, unless the run is one that keeps crashing the gateway.
        decision = self._guard.peek(message.as_recheck())
        is_suppressed = decision.suppressed and (decision.reason != "cooldown" or is_resumed)
        is_vetoed = is_suppressed and not cause.may_include_person
        if is_vetoed or (message.has_had_run and decision.should_reply):
            self._guard.check(message.as_recheck())  # records the veto, or lets the message be counted again
        if is_vetoed:
            return decision.reason
        message.has_had_run = True
        self._remember(hook, session, _Run(message))
        self._guard.check(message.our_answer(posted=False))  # it counts from now, whatever it goes on to post
        return None

    def _start_from_session(self, hook: Fields, session: str, source: str, tool: str) -> str | None:
        is_result = tool in _SUBAGENT_TOOLS
        # Anyone can type such a prompt on the command line, but its source will not have had a run.
        if not (is_result or tool == "sessions_send") or not self._chains.knows(source):
            self._chains.join(session, source if self._chains.knows(source) else session)
            return None
        if not is_result:
            return self._start_in_chain(hook, session, source, sender=":".join(source.split(":")[:2]))
        return self._start_in_chain(hook, session, source, SUBAGENTS)

    def _start_in_chain(self, hook: Fields, session: str, source: str, sender: str) -> str | None:
        chain = self._chains.join(session, source)
        message = self._chains.judge(chain, sender, hook.optional_id("runId"))
        if message.veto is None:
            self._remember(hook, session, _Run(message, chain))
        elif sender == SUBAGENTS:
            self._guard.note_withheld_result(message.as_new(), source)
        return message.veto

    def _take_typed_lookalike(self, session: str) -> bool:
        count = self._typed_lookalikes.get(session, 0)
        if count:
            self._typed_lookalikes[session] = count - 1
        return count > 0

    def _remember(self, hook: Fields, session: str, run: _Run) -> None:
        self._by_session.put(session, run)
        if run_id := hook.optional_id("runId"):
            self._by_id.put(run_id, run)

    def _run_of(self, hook: Fields) -> _Run | None:
        """Direct chats share one session, so the run's id comes first."""
        if run_id := hook.optional_id("runId"):
            return self._by_id.get(run_id)
        run, named = self._by_session.get(hook.optional_id("sessionKey") or ""), hook.optional_id("messageId")
        return run if run and run.message and named and named == run.message.event_id else None
