"""How the child counts model runs, and ends the loops that no chat message carries."""

import pytest

SEND = "[Inter-session message] sourceSession={} sourceChannel=webchat sourceTool=sessions_send isUser=false"
ANNOUNCE = SEND.replace("sessions_send", "subagent_announce")
COMMAND_ENDED = "An async command you ran earlier has completed."
RESUMED = "[System] Your previous turn was interrupted by a gateway restart"
A, B, C = (f"agent:{name}:main" for name in "abc")


@pytest.fixture
def on_defaults(plugin):
    plugin.configure()
    plugin.start()
    return plugin


class TestRunsThatAChatCaused:
    def test_every_hook_that_reports_one_adds_up_to_one_turn_with_its_cost(self, started):
        started.slack(), started.run(sender="UBOT")
        started.report("post", hook="message_sent", text="a"), started.report("post", action="send", text="a")
        started.report("cost", cost=0.5), started.report("cost", cost=0.25)
        started.report("post", text="b", cost=0.75)
        assert started.usage() == {"C1": (1, 0.75)}

    def test_a_bot_that_keeps_one_going_is_stopped_at_the_cap_on_silent_runs(self, plugin):
        plugin.configure(maxEventsPerWindow=99, runaway={"maxTurnsPerDay": 30})
        plugin.start()
        plugin.slack(), plugin.run(sender="UBOT")
        vetoes = [plugin.report("call", sessionKey="C1") or plugin.slack()["veto"] for _ in range(30)]
        assert vetoes == [None] * 29 + ["runaway_silent"]

    def test_each_post_for_a_message_that_joined_one_drains_the_allowance(self, started):
        started.slack(), started.run(sender="UBOT"), started.report("call", sessionKey="C1")
        started.slack(), started.report("call", sessionKey="C1")
        started.report("post", text="a"), started.report("post", text="b")
        assert started.slack()["veto"] == "runaway_turns"

    def test_a_call_for_a_tools_result_is_no_run_of_its_own(self, started):
        started.slack(), started.run(sender="UBOT"), started.report("call", sessionKey="C1")
        started.slack(), started.report("tool"), started.report("call", sessionKey="C1")
        assert started.usage() == {"C1": (1, None)}

    def test_chats_that_share_a_session_are_told_apart_by_the_run(self, started):
        for room in ("D1", "D2"):
            started.slack(f"UBOT{room}", room, SessionKey="main")
        started.run("main", sender="UBOTD1"), started.report("post", cost=0.25)
        assert started.usage() == {"D1": (1, 0.25)}

    def test_those_that_post_nothing_drain_no_allowance_but_reach_the_cost_cap(self, plugin):
        plugin.configure(runaway={"maxTurns": 2, "maxCostPerDay": 5})
        plugin.start()
        while not plugin.slack()["veto"]:
            plugin.run(sender="UBOT"), plugin.report("post", action="react"), plugin.report("cost", cost=1)
        assert plugin.usage() == {"C1": (5, 5)}

    def test_a_backend_with_no_costs_is_told_of(self, plugin):
        plugin.configure(maxEventsPerWindow=99, runaway={"maxCostPerDay": 5})
        plugin.start()
        for _ in range(20):
            plugin.slack(), plugin.run(sender="UBOT"), plugin.report("cost", cost=0), plugin.report("post")
        assert "cost cap cannot work" in plugin.deliver()["text"]
        assert "no cost for the last 20 turns" in plugin.status().warnings[-1]

    def test_queued_ones_each_count_and_are_vetoed_once_the_allowance_is_empty(self, started):
        assert not any(started.slack()["veto"] for _ in range(4))
        vetoes = [started.run(sender="UBOT") or started.report("post") for _ in range(4)]
        assert (vetoes, started.usage()) == (
            [None, None, "runaway_turns", "runaway_turns"],
            {"C1": (2, None)},
        )

    def test_a_cooldown_does_not_veto_what_was_within_the_budget(self, plugin):
        plugin.start()
        assert [plugin.slack()["veto"] for _ in range(2)] == [None, "budget_exceeded"]
        assert plugin.run(sender="UBOT") is None

    @pytest.mark.parametrize(("senders", "veto"), [(["UBOT", "UANN", "UBOT"], None), (["UBOT"] * 2, "held")])
    def test_a_batch_is_vetoed_only_if_it_holds_no_persons_message(self, started, senders, veto):
        for sender in senders:
            started.slack(sender)
        started.command("hold")
        assert (
            started.run(prompt="[Queued messages while agent was busy]", sender="UBOT", queued=len(senders))
            == veto
        )

    def test_what_may_be_a_persons_is_not_vetoed_for_an_earlier_run_of_a_bots(self, started):
        started.turns(1, room="C1"), started.turns(1, room="C2"), started.run("C2", "from the web UI")
        started.command("hold all"), started.ping(), started.stop(), started.start()
        assert started.run("C2", RESUMED) is None
        assert started.run("C1", "[Queued messages while agent was busy]", sender="UBOT", queued=2) is None
        assert started.run("C1", RESUMED) is None

    def test_a_queue_that_is_drained_in_several_batches_counts_each(self, on_defaults):
        for _ in range(5):
            on_defaults.slack()
        for size in (2, 2, 1, 1):
            request = {
                "type": "run",
                "sessionKey": "C1",
                "trigger": "user",
                "senderId": "UBOT",
                "queued": size,
            }
            on_defaults.ask(request | {"prompt": "[Queued messages while agent was busy]"})
        assert on_defaults.usage() == {"C1": (4, None)}

    def test_a_broadcast_gets_one_verdict_and_a_redelivery_another(self, plugin):
        plugin.start()
        copies = [("m", "a"), ("m", "b"), ("group-thread:1", "a"), ("group-thread:2", "b")]
        for sid, agent in copies:
            assert not (
                plugin.slack(MessageSid=sid, SessionKey=agent)["veto"] or plugin.run(agent, sender="UBOT")
            )
        assert plugin.usage() == {"C1": (4, None)}
        vetoes = {plugin.slack(MessageSid=f"{sid}2", SessionKey=agent)["veto"] for sid, agent in copies}
        assert vetoes == {"budget_exceeded"}
        assert plugin.slack(MessageSid="m2", SessionKey="a")["veto"] == "cooldown"

    def test_a_resumed_one_is_vetoed_only_where_its_bot_is_suppressed(self, plugin):
        plugin.start()
        for sender, room in (("UBOT", "C1"), ("UBOT", "C2"), ("UANN", "C3")):
            plugin.slack(sender, room), plugin.run(room, sender=sender)
        plugin.ping(), plugin.stop(), plugin.start()
        plugin.command("hold", "C1"), plugin.command("hold", "C3")
        assert [plugin.run(each, RESUMED) for each in ("C1", "C2", "C3", "unknown")] == [
            "held",
            None,
            None,
            None,
        ]


def spawn(plugin, parent, cost=None):
    """Returns the veto of the run that takes the sub-agent's result."""
    child = f"agent:a:subagent:{next(plugin.serial)}"
    plugin.ask({"type": "spawned", "childSessionKey": child, "requesterSessionKey": parent})
    assert plugin.run(child, "[Subagent Context] You are running as a subagent") is None
    plugin.report("cost", cost=cost)
    plugin.child_session = child
    return plugin.run(parent, ANNOUNCE.format(child))


def sends(plugin, ring, most):
    for number in range(most):
        if plugin.run(ring[(number + 1) % len(ring)], SEND.format(ring[number % len(ring)])):
            return number
    return most


class TestChains:
    @pytest.mark.parametrize("ring", [[A, B], [A, B, C], [A, "agent:a:other"]])
    def test_agents_that_send_to_each_other_are_stopped_and_told(self, on_defaults, ring):
        on_defaults.run(A)
        assert 100 <= sends(on_defaults, ring, 999) <= 200
        assert on_defaults.deliver()["text"].startswith("[loopguard] Stopped agent:")
        assert list(on_defaults.usage()) == [A]

    def test_a_sub_agents_run_adds_its_cost_and_a_vetoed_result_is_named(self, on_defaults):
        on_defaults.run(A)
        assert [spawn(on_defaults, A, cost=1) for _ in range(101)] == [None] * 100 + ["runaway_turns"]
        assert on_defaults.usage() == {A: (100, 101)}
        assert f"session {on_defaults.child_session} was not given" in on_defaults.deliver()["text"]

    @pytest.mark.parametrize(
        ("trigger", "prompt", "forgives"),
        [
            ("heartbeat", "Check in", False),
            ("heartbeat", "A scheduled reminder", True),
            ("cron", "x", True),
            ("user", "hi", True),
        ],
    )
    def test_commands_are_stopped_until_a_person_or_a_cron_job_runs(self, started, trigger, prompt, forgives):
        assert [started.run(A, COMMAND_ENDED, "heartbeat") for _ in range(3)] == [None, None, "runaway_turns"]
        assert started.run(A, prompt, trigger) is None
        assert (started.run(A, COMMAND_ENDED, "heartbeat") is None) == forgives

    def test_a_bots_chat_message_forgives_nothing(self, started):
        started.run("C1"), sends(started, ["C1", B], 9)
        started.slack(), started.run(sender="UBOT")
        assert sends(started, ["C1", B], 9) == 0

    @pytest.mark.parametrize("spoken_to", [A, B])
    def test_work_that_a_person_attends_is_not_cut(self, on_defaults, spoken_to):
        on_defaults.run(A)
        assert (
            sum(sends(on_defaults, [A, B], 40) + bool(on_defaults.run(spoken_to)) for _ in range(10)) == 400
        )

    def test_a_fan_out_and_a_days_cron_jobs_are_not_cut(self, on_defaults):
        on_defaults.run(A)
        assert not any(spawn(on_defaults, A) for _ in range(30))
        for number in range(288):
            on_defaults.run(session := f"agent:a:cron:job:run:{number}", "[cron:job]", "cron")
            assert not any(spawn(on_defaults, session) for _ in range(3))

    def test_nothing_typed_passes_for_one(self, started):
        started.run(A), started.command("hold all")
        typed = SEND.format(A)
        started.slack("UANN", RawBody=typed)
        assert started.run("C1", typed, sender="UANN") is None
        started.ask({"type": "message", "OriginatingChannel": "webchat", "SessionKey": B, "RawBody": typed})
        assert [started.run(B, typed) for _ in range(2)] == [None, "held"]
        assert started.run(B, SEND.format("agent:made:up")) is None
