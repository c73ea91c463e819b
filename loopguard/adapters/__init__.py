"""Pure functions from a platform's payload to `PairFacts`.

Each takes bots', people's and our own messages alike, returns None for what is not a new message, and
raises `InputError`, naming the field, for a payload of the wrong shape. With `edits=True`, the adapters of
platforms that deliver edits return facts for those too.
"""

from loopguard.adapters._discord import discord
from loopguard.adapters._feishu import feishu
from loopguard.adapters._googlechat import googlechat
from loopguard.adapters._matrix import matrix
from loopguard.adapters._mattermost import mattermost
from loopguard.adapters._slack import slack
from loopguard.adapters._telegram import telegram

__all__ = ["discord", "feishu", "googlechat", "matrix", "mattermost", "slack", "telegram"]
