"""Everything that loopguard raises on purpose."""


class LoopguardError(Exception):
    """Base of every loopguard error."""


class InputError(LoopguardError, ValueError):
    """Facts, a payload, a line or an argument of the wrong shape."""


class ConfigError(LoopguardError):
    """A config that cannot be read, or holds an invalid block."""


class StoreError(LoopguardError):
    """A database that cannot be used. The message names the cause and the remedy."""


class GatewayError(LoopguardError):
    """OpenClaw could not be found, or refused a change."""
