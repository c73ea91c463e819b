"""Running inside an OpenClaw gateway.

There are two programs here. `installer/` is what `loopguard openclaw ...` runs. `child/` is the process that
the gateway starts, through the small plugin in `plugin/`. The modules beside them are what the two share.
"""

from loopguard.openclaw.installer.install import Change, plan_install, plan_uninstall
from loopguard.openclaw.installer.status import NoticeTest, Status, send_test_notice, status

__all__ = ["Change", "NoticeTest", "Status", "plan_install", "plan_uninstall", "send_test_notice", "status"]
