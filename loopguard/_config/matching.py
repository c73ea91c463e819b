"""Finding, in one tree, the blocks that apply to an account and to each of its rooms."""

from loopguard._config.blocks import Block
from loopguard._config.channels import Channel, account_id
from loopguard._config.tree import Level, Tree

_NOTHING = Level(())


class Match:
    """What one tree says for one account. `levels` runs from the widest to the narrowest, rooms aside."""

    def __init__(self, tree: Tree, name: str, row: Channel, account: str) -> None:
        channel = tree.get(name, _NOTHING)
        own = _account(channel, account, row)
        inherits = row.default_account_is_base and account != "default"
        base = _account(channel, "default", row) if inherits else _NOTHING
        self.levels = [level.block or {} for level in (tree.get("defaults", _NOTHING), base, channel, own)]
        self._row = row

        maps = (_room_map(each, row, account, base, channel, own) for each in row.room_maps)
        entries = next(filter(None, maps), {})
        self._wildcard = {key.strip(): block for key, block in entries.items()}.get("*") or {}
        # Of several keys for one room the best-ranked wins, but Slack fills in a block that it lacks.
        keyed = [(read, block) for key, block in entries.items() if (read := row.room_key(key))]
        keyed.sort(key=lambda each: (each[0][0] > 0 and each[1] is None, each[0][0]))
        self.rooms: dict[str, Block] = {}
        for (_, room), block in keyed:
            self.rooms.setdefault(room, block or {})

    def room(self, room: str | None) -> Block:
        if room not in self.rooms:
            return self._wildcard
        return self._wildcard | self.rooms[room] if self._row.wildcard_merges else self.rooms[room]


def _account(channel: Level, wanted: str, row: Channel) -> Level:
    if wanted in channel.accounts:
        return channel.accounts[wanted]
    for key, level in channel.accounts.items():
        if wanted == (account_id(key) if row.loose_account_keys else key.strip().lower()):
            return level
    return _NOTHING


def _room_map(
    name: str, row: Channel, account: str, base: Level, channel: Level, own: Level
) -> dict[str, Block | None]:
    shared = channel.room_maps.get(name, base.room_maps.get(name, {}))
    entries = {
        key: room.block
        for key, room in shared.items()
        if not room.matrix.get("account") or account_id(room.matrix["account"]) == account
    }
    mine = own.room_maps.get(name)
    if mine is None:
        return entries
    if row.account_rooms == "replace" or (row.account_rooms == "entries" and not mine):
        entries = {}
    for key, room in mine.items():
        if room.block is None:
            entries.setdefault(key, None)
        else:
            entries[key] = (
                (entries.get(key) or {}) | room.block if row.account_rooms == "keys" else room.block
            )
    return entries
