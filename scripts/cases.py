"""Runaway and wanted traffic, as functions that set a `Chat` going."""

from typing import NamedTuple


class Runaway(NamedTuple):
    start: object
    most: int | None  # replies to it in a day; None if it is only told
    most_without_reply_to: int | None = None
    config: dict | None = None


LINE = "Please say this very line back to me"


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
    def talk():
        chat.person(f"person{chat.random.randrange(5)}", thread_id=f"talk{chat.random.randrange(3)}")

    chat.every(40, talk)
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


NO_FLAG = always(sender_is_bot=False)


def unflagged(chat):
    chat.exchange(10, theirs=NO_FLAG)


def unflagged_with_pauses(chat):
    chat.exchange(12, theirs=NO_FLAG, pause=lambda: 40 * (chat.random.random() < 0.1))


def names_the_first(theirs):
    def start(chat):
        first = []

        def ours(turn, message):
            first.append(message.event_id)
            return {"reply_to": first[0]}

        chat.exchange(6, theirs=theirs, ours=ours)

    return start


def begun_by_a_person(chat):
    asked = chat.person()
    chat.after(10, lambda: chat.exchange(6, ours=always(reply_to=asked.event_id)))


def answered_elsewhere(chat):
    chat.exchange(6, ours=lambda turn, message: {"conversation_id": "other", "reply_to": message.event_id})


def echoed_as(change, hop=1):
    def back(turn, post):
        return {"sender": "owner", "sender_is_bot": False} | ({"text": change(post.text)} if post else {})

    return lambda chat: chat.exchange(hop, theirs=back)


def echoed_early(chat):
    def answer(message):
        text = chat.prose()
        echo = chat.hear("owner", sender_is_bot=False, text=text)
        chat.answer(message, text=text)
        if echo:
            chat.after(chat.about(5), lambda: answer(echo))

    answer(chat.hear("owner", sender_is_bot=False))


def echoed_with_its_id(chat):
    def back(turn, post):
        copied = {"text": post.text, "event_id": post.event_id} if post else {}
        return {"sender": "owner", "sender_is_bot": False} | copied

    chat.exchange(5, theirs=back, ours=always(text="ok"))


def person_redelivered(chat):
    message = chat.facts("owner", sender_is_bot=False)
    chat.every(240, lambda: chat.guard.check(message) and chat.answer(message))


def dies_before_answering(chat):
    chat.post(conversation_id="elsewhere")
    message = chat.facts("bot")
    chat.every(100, lambda: chat.guard.check(message) and chat.replies.update(["bot"]))


def storms_of_one_event(chat):
    chat.post(conversation_id="elsewhere")
    message = chat.facts("bot")

    def storm():
        for is_admitted in [bool(chat.guard.check(message)) for _ in range(40)]:
            if is_admitted:
                chat.answer(message)

    chat.every(1800, storm)


def edited_for_ever(chat):
    chat.exchange(6, theirs=lambda turn, post: {"event_id": "one", "edited": turn > 0})


def read_in_silence(chat):
    def read():
        if message := chat.hear("feed"):
            chat.answer(message, posted=False, cost=0.02, text=None, event_id=None)

    chat.every(30, read)


def unreported(chat):
    chat.exchange(6, turns=1)
    chat.every(60, lambda: chat.hear("bot") and chat.replies.update(["bot"]), first=60)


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
    "a bot with no bot flag": Runaway(unflagged, 600),
    'the same, with `suspects: "enforce"`': Runaway(
        unflagged, 60, config={"runaway": {"suspects": "enforce"}}
    ),
    "no bot flag, 2 s a hop": Runaway(lambda chat: chat.exchange(2, theirs=NO_FLAG), 600),
    "no bot flag, now and then over 30 s": Runaway(unflagged_with_pauses, 700),
    "no bot flag, a minute a turn": Runaway(lambda chat: chat.exchange(33, theirs=NO_FLAG), 1000),
    "no bot flag, restarted by a timer": Runaway(
        lambda chat: chat.every(300, lambda: chat.exchange(3, theirs=NO_FLAG)), 1550
    ),
    "no bot flag, and every post names the first message": Runaway(names_the_first(NO_FLAG), 600),
    "every post names the first message": Runaway(names_the_first(None), 125),
    "a person begins it, and every post names the person's message": Runaway(begun_by_a_person, 125),
    "we answer in another conversation": Runaway(answered_elsewhere, 125),
    "our text comes back with a name in front": Runaway(echoed_as(lambda text: f"Bot: {text}"), 600),
    "our text comes back cut short": Runaway(echoed_as(lambda text: text[:30]), 600),
    "our text comes back late": Runaway(echoed_as(lambda text: text, hop=8), 600),
    "our text comes back before our post is reported": Runaway(echoed_early, 600),
    "a short echo under our post's own id": Runaway(echoed_with_its_id, 3),
    "a person's message delivered again every few minutes": Runaway(person_redelivered, 3),
    "the host dies before each answer": Runaway(dies_before_answering, 10),
    "one event 40 times at once, every half hour": Runaway(storms_of_one_event, 10),
    "one message edited for ever, and each edit answered": Runaway(edited_for_ever, 125),
    "a feed that the model reads and never answers": Runaway(read_in_silence, 1000),
    "the same, at 2 cents a run under a cost cap of 5": Runaway(
        read_in_silence, 250, config={"runaway": {"maxCostPerDay": 5}}
    ),
    "replies go unreported, after one that was": Runaway(unreported, None),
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


def pasted_by_many(chat):
    def round():
        phrase = chat.post().text
        for number in range(8):
            chat.after(1, lambda name=f"person{number}": chat.person(name, text=phrase))

    chat.every(3600, round)


def long_answers_beside_a_feed(chat):
    def ask():
        asked = chat.person(answered=False)
        for part in range(40):
            chat.after(3 + 1.5 * part, lambda: chat.answer(asked))

    chat.every(20, lambda: chat.hear("feed"), first=1)
    chat.every(900, ask)


def delivered_twice(chat):
    def ours(turn, message):
        if not chat.guard.check(message):
            chat.suppressed["bot"] += 1
        return {}

    chat.exchange(20, turns=100, ours=ours)


def streamed_in_edits(chat):
    def ours(turn, message):
        for _ in range(200):
            chat.hear("bot", event_id=message.event_id, edited=True)
        return {}

    chat.exchange(20, turns=40, theirs=always(text="Thinking..."), ours=ours)


def bridge_marked_as_a_person(chat):
    def relay():
        if chat.now < 7200 and (message := chat.hear("bridge")):
            chat.answer(message)

    chat.guard.mark("bridge", "person", channel="chat")
    chat.every(2.5, relay)


def in_parts_beside_ignored_feeds(chat):
    def ours(turn, message):
        for part in (4, 8):
            chat.after(part, lambda: chat.post(reply_to=message.event_id))
        return {"reply_to": message.event_id}

    for feed in ("feed", "other feed"):
        chat.every(7, lambda name=feed: chat.now < 2000 and chat.hear(name), first=1)
    chat.exchange(20, turns=100, ours=ours)


def batch_beside_a_silent_feed(chat):
    def read():
        if message := chat.guard.check(facts := chat.facts("feed")) and facts:
            chat.post(reply_to=message.event_id, posted=False, text=None, event_id=None)

    chat.every(5, lambda: chat.now < 15_000 and read(), first=1)
    chat.exchange(60, turns=120, ours=lambda turn, message: {"reply_to": message.event_id})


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
    "eight people who paste our phrase at once": pasted_by_many,
    "a person who sends one line again and again, to a bot that repeats it": lambda chat: chat.exchange(
        1, turns=45, theirs=always(sender="ann", sender_is_bot=False, text=LINE), ours=always(text=LINE)
    ),
    'a person who says "go on" 200 times': lambda chat: chat.exchange(
        8, turns=200, theirs=always(sender="ann", sender_is_bot=False, text="go on")
    ),
    "a person who chats all day": lambda chat: chat.every(150, chat.person),
    "answers of 40 posts to a person, beside a feed": long_answers_beside_a_feed,
    "100 turns that are each delivered twice": delivered_twice,
    "a peer that streams each answer in 200 edits": streamed_in_edits,
    "a bridge marked `person`, at 24 lines a minute": bridge_marked_as_a_person,
    "100 turns of three posts each, beside two ignored feeds": in_parts_beside_ignored_feeds,
    "the overnight batch, beside a feed that is read in silence": batch_beside_a_silent_feed,
}


def replies_to_runaway(chat):
    return sum(count for sender, count in chat.replies.items() if not is_person(sender))


def is_person(sender):
    return sender == "ann" or sender.startswith("person")
