"""The way of one message, inside one transaction: classify, load, judge, save. The caller then tells.

`Guard` and `Replay` both come through here. It is the only place where the rules meet the store.
"""

from loopguard._flow.deciding import decide
from loopguard._flow.recording import Outcome

__all__ = ["Outcome", "decide"]
