"""Running inside an OpenClaw gateway: the plugin, its Python child, and their installation."""

from loopguard.openclaw.install import Change, plan_install, plan_uninstall
from loopguard.openclaw.status import Status, status

__all__ = ["Change", "Status", "plan_install", "plan_uninstall", "status"]
