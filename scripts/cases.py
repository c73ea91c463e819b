"""Runaway and wanted traffic, as functions that set a `Chat` going."""

from typing import NamedTuple


class Runaway(NamedTuple):
    start: object
    most: int | None  # replies to it in a day; None if it is only told
    most_without_reply_to: int | None = None
    config: dict | None = None


def always(**fields):
    return lambda turn, other: fields


def two_bots(chat):
    chat.exchange(6)


def in_chunks(chat):
    chat.exchange(30, ours=always(parts=3))


def long_pauses(chat):
    chat.exchange(6, pause=lambda: chat.random.uniform(200, 400) * (chat.replies["bot"] % 40 == 0))


def two_in_flight(chat):
    waiting = [chat.facts("bot"), chat.facts("bot")]

    def take():
        if waiting and chat.guard.check(message := waiting.pop(0)):
            chat.after(5, lambda: (chat.answer(message), chat.after(chat.about(6), send)))

    def send():
        waiting.append(chat.facts("bot"))

    chat.every(7, take)


def beside_talk_in_other_threads(chat):
    chat.every(40, lambda: chat.person(thread_id=f"talk{chat.random.randrange(3)}"))
    chat.exchange(4, theirs=always(thread_id="loop"))


def answered_in_threads(chat):
    chat.exchange(6, ours=lambda turn, message: {"thread_id": message.event_id})


def beside_a_feed(chat):
    chat.every(20, lambda: chat.hear("feed"), first=1)
    chat.exchange(6)


def canned(chat):
    theirs, ours = chat.random.choice(
        [("Thanks!", "You're welcome."), ("Error 429", "Retry in 5"), ("ok", "ok")]
    )
    chat.exchange(10, theirs=always(text=theirs), ours=always(text=ours))


def markers_of_silence(chat):
    def marker(turn, other):
        return {"text": chat.random.choice(["...", "[silence]", "👍", "*nods*", "(no reply needed)"])}

    chat.exchange(3.5, theirs=marker, ours=marker)


def our_own_bots(names, hop, pick, posts=None, text=None):
    """Each post is heard by all the others, and answered by those that `pick` chooses."""

    def start(chat):
        busy_until = dict.fromkeys(names, 0)

        def spread(post):
            others = [name for name in names if name != post.sender_id]
            chosen = pick(chat, post.sender_id, others)
            for name in others:
                if name in chosen:  # an agent takes its messages one at a time
                    begin = max(busy_until[name], chat.now)
                    busy_until[name] = begin + chat.about(hop)
                    chat.after(begin - chat.now, lambda n=name, t=busy_until[name] - begin: take(n, post, t))
                else:
                    hear(name, post)

        def hear(name, post):
            fields = {"event_id": post.event_id, "text": post.text, "timestamp_ms": post.timestamp_ms}
            return chat.hear(post.sender_id, name, **fields)

        def take(name, post, seconds):
            if (message := hear(name, post)) and chat.replies.total() + 1 != posts:
                chat.after(
                    seconds - 0.001, lambda: spread(chat.answer(message, **(text(chat) if text else {})))
                )

        spread(chat.post(names[0]))

    return start


def new_each_round(sender=None, conversation=None):
    def theirs(turn, post):
        return {
            "sender": sender(turn) if sender else "bot",
            "conversation_id": conversation(turn) if conversation else "room",
        }

    return lambda chat: chat.exchange(chat.random.choice([4, 10]), theirs=theirs)


def restarted_every(seconds):
    return lambda chat: chat.every(seconds, lambda: chat.exchange(6))


def flood(gap):
    def start(chat):
        chat.every(gap, lambda: (message := chat.hear("bot")) and chat.after(3, lambda: chat.answer(message)))

    return start


def redelivered(chat):
    events = [chat.facts("bot") for _ in range(10)]

    def deliver():
        for message in events:
            if chat.guard.check(message):
                chat.answer(message)

    for number in range(100):
        chat.after(70 * number, deliver)


def echoed(chat):
    def back(turn, post):
        return {"sender": "bridge", "sender_is_bot": False} | ({"text": post.text} if post else {})

    chat.exchange(1, theirs=back)


def among_people(chat):
    chat.every(300, lambda: chat.person(answered=False))
    chat.exchange(20)


def unflagged(chat):
    chat.exchange(10, theirs=always(sender_is_bot=False))


RUNAWAYS = {
    "two bots, 6 s a hop": Runaway(two_bots, 125),
    "30 s a hop, replies in chunks": Runaway(in_chunks, 175),
    "a long pause every 40 turns": Runaway(long_pauses, 125),
    "two messages in flight": Runaway(two_in_flight, 125),
    "in a thread, while people talk in others": Runaway(beside_talk_in_other_threads, 125),
    "each post answered in a thread under it": Runaway(answered_in_threads, 125),
    "beside an exempt feed": Runaway(beside_a_feed, 125, config={"exemptIds": ["feed"]}),
    "beside a feed that we never answer": Runaway(beside_a_feed, 135, 320),
    "both sides send one canned line": Runaway(canned, 12),
    "a few markers of silence": Runaway(markers_of_silence, 30),
    "four of our own bots in a room": Runaway(our_own_bots("abcd", 10, lambda chat, by, others: others), 300),
    "19 senders in rotation": Runaway(new_each_round(sender=lambda turn: f"bot{turn % 19}"), 300),
    "a new sender each round": Runaway(new_each_round(sender=str), 300),
    "a new conversation each round": Runaway(new_each_round(conversation=str), 300),
    "both new each round": Runaway(new_each_round(str, str), 1000),
    "restarted by a timer every 5 minutes": Runaway(restarted_every(300), 600),
    "restarted by a timer every hour": Runaway(restarted_every(3600), 600),
    "a flood that we answer, a post each 2 s": Runaway(flood(2), 600),
    # With no reply_to, answers that come within a second of each other look like the parts of one.
    "the same, a post each second": Runaway(flood(1), 600, 1500),
    "100 s a hop": Runaway(lambda chat: chat.exchange(100), 600),
    "10 events redelivered 100 times": Runaway(redelivered, 30),
    "our own text comes back as a person's": Runaway(echoed, 5),
    "in a place where people keep talking": Runaway(among_people, None),
    "a bot with no bot flag": Runaway(unflagged, None),
    'the same, with `suspects: "enforce"`': Runaway(
        unflagged, 60, config={"runaway": {"suspects": "enforce"}}
    ),
}


def one_at_random(chat, by, others):
    return [chat.random.choice(others)]


def the_next(chat, by, others):
    return [next((name for name in others if name > by), others[0])]


def reviews(in_thread):
    def start(chat):
        def begin():
            asked = chat.person()
            where = always(thread_id=asked.event_id if in_thread else None)
            chat.after(10, lambda: chat.exchange(8, turns=chat.random.randint(15, 25), theirs=where))

        chat.every(900, begin)

    return start


def routine(chat):
    line, answer = always(text="Build 7 passed on main"), always(text="Noted, thanks.")
    chat.every(900, lambda: chat.exchange(5, turns=1, theirs=line, ours=answer))


def alerts_and_status_lines(chat):
    chat.every(420, lambda: chat.exchange(5, turns=1))
    chat.every(60, lambda: chat.post(text="All systems are normal."), first=30)


def late_backlog(chat):
    backlog = []
    chat.every(240, lambda: len(backlog) < 300 and backlog.append(chat.facts("bot", text="Disk is filling")))

    def deliver():
        for message in backlog:
            if chat.guard.check(message):
                chat.answer(message, text="Looking into it")
            else:
                chat.suppressed["bot"] += 1

    chat.after(23 * 3600, deliver)


def stopped_elsewhere(chat):
    """The loop's own messages are left out of the count."""

    def work():
        chat.suppressed.clear()
        chat.notices.clear()
        chat.person(conversation_id="desk")
        chat.exchange(10, turns=40, theirs=always(conversation_id="desk"))

    chat.exchange(2, theirs=lambda turn, post: {"conversation_id": f"loop{turn % 3}"})
    chat.after(1100, work)


WANTED = {
    "100 turns of work at 40 s a hop": lambda chat: chat.exchange(40, turns=100),
    "an overnight batch of 120": lambda chat: chat.exchange(60, turns=120),
    "four agents making 164 posts in a night": our_own_bots("abcd", 90, one_at_random, posts=164),
    "three agents counting to 60": our_own_bots(
        "abc", 3, the_next, posts=60, text=lambda chat: {"text": str(chat.replies.total() + 2)}
    ),
    "40 yes-or-no answers": lambda chat: chat.exchange(
        5, turns=40, ours=lambda turn, message: {"text": chat.random.choice(["Yes.", "No."])}
    ),
    'a driver that says "go on" 60 times': lambda chat: chat.exchange(
        10, turns=60, theirs=always(text="go on")
    ),
    'a peer that posts "Thinking..." and edits it': lambda chat: chat.exchange(
        15, turns=60, theirs=always(text="Thinking...")
    ),
    "8 turns every half hour": lambda chat: chat.every(1800, lambda: chat.exchange(10, turns=8)),
    "reviews begun by a person, all day": reviews(in_thread=False),
    "the same, in the thread under that person's message": reviews(in_thread=True),
    "the same build line and answer every 15 minutes": routine,
    "an unanswered feed": lambda chat: chat.every(20, lambda: chat.hear("feed")),
    "answered alerts, while we post status lines": alerts_and_status_lines,
    "a late backlog of 300": late_backlog,
    "a person who sends 400 quick messages": lambda chat: chat.exchange(
        4, turns=400, theirs=always(sender="ann", sender_is_bot=False)
    ),
    "a person working with a bot that is stopped elsewhere": stopped_elsewhere,
}


def replies_to_runaway(chat):
    return chat.replies.total() - chat.replies["ann"]
