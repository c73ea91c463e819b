"""Our own posts."""

from msgspec.structs import asdict
from sqlalchemy import ClauseElement, Insert, Update, and_, func, select

from loopguard._model.message import Key
from loopguard._model.state import Post
from loopguard._model.time import DAY
from loopguard._store.statements import columns_for, compiled, is_alive, matches, param, params
from loopguard._store.tables import messages, posts
from loopguard._store.write_connection import WriteConnection

_MOST_SEARCHED = 500  # posts, for the last one in a thread

_row = posts.c
_POST = columns_for(Post, posts)
_IS_HERE = and_(matches(_row.conversation, _row.receiver, _row.channel, _row.account), is_alive(posts))


@compiled
def _latest(count: int) -> ClauseElement:
    return select(*_POST).where(_IS_HERE).order_by(_row.id.desc()).limit(count)


def latest(db: WriteConnection, key: Key, count: int) -> list[Post]:
    """In the key's conversation, newest first."""
    return [Post(*row) for row in db.execute(_latest(count), key).fetchall()]


@compiled
def _last_in_thread() -> ClauseElement:
    recent = select(*_POST).where(_IS_HERE).order_by(_row.id.desc()).limit(_MOST_SEARCHED).subquery()
    return select(recent).where(matches(recent.c.thread)).order_by(recent.c.id.desc()).limit(1)


def last_in_place(db: WriteConnection, key: Key) -> Post | None:
    newest = latest(db, key, 1)
    if not newest or newest[0].thread == key["thread"]:
        return newest[0] if newest else None
    row = db.execute(_last_in_thread(), key).fetchone()
    return None if row is None else Post(*row)


@compiled
def _by_event() -> ClauseElement:
    return select(*_POST).where(matches(_row.event_id), _IS_HERE).order_by(_row.id.desc()).limit(1)


def by_event(db: WriteConnection, key: Key) -> Post | None:
    """Our post with the key's event id, in its conversation."""
    row = None if key["event_id"] is None else db.execute(_by_event(), key).fetchone()
    return None if row is None else Post(*row)


@compiled
def _add() -> Insert:
    newest_message = select(func.coalesce(func.max(messages.c.id), 0)).scalar_subquery()
    values = params(_row.channel, _row.account, _row.conversation, _row.receiver, *_POST)
    values |= {"after_message_id": newest_message, "keep_until_ms": param("now") + DAY}
    return posts.insert().inline().values(values)


@compiled
def _update() -> Update:
    changes = params(
        _row.time_ms, _row.fingerprint, _row.is_distinctive, _row.repeats_sender, _row.cost, _row.answers_id
    )
    return posts.update().where(matches(_row.id)).values(keep_until_ms=param("now") + DAY, **changes)


def save(db: WriteConnection, key: Key, post: Post) -> None:
    db.execute(_add() if post.id is None else _update(), {**key, **asdict(post)})
