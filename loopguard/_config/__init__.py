"""Settings from a file shaped like `openclaw.json`. Nothing outside this package knows how they layer."""

from loopguard._config.blocks import Setting
from loopguard._config.layers import Config, ConfigSource

__all__ = ["Config", "ConfigSource", "Setting"]
