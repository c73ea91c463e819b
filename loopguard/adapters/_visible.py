"""The text that a reader sees, gathered from blocks, embeds and cards."""

from collections.abc import Collection

_MOST_PARTS = 20_000  # of any kind; senders choose the shape, and must not be able to make this slow


def texts_in(value: object, keys: Collection[str]) -> list[str]:
    """The strings under any of `keys`, at any depth, in order. Any shape is accepted."""
    if not value:
        return []
    found, pending = [], [(value, False)]
    for _ in range(_MOST_PARTS):
        if not pending:
            break
        part, is_shown = pending.pop()
        if isinstance(part, dict):
            pending += [(child, key in keys) for key, child in reversed(part.items())]
        elif isinstance(part, (list, tuple)):
            pending += [(child, is_shown) for child in reversed(part)]
        elif is_shown and isinstance(part, str) and part:
            found.append(part)
    return found


def slack_style_attachments(attachments: object) -> list[str]:
    """Mattermost copies this format. An attachment's fallback is shown only if it has nothing else."""
    shown = ("pretext", "author_name", "title", "text", "value", "footer")
    each = attachments if isinstance(attachments, list) else ()
    return [text for one in each for text in texts_in(one, shown) or texts_in(one, ("fallback",))]


def joined(*parts: str | None) -> str | None:
    return "\n".join(filter(None, parts)) or None
