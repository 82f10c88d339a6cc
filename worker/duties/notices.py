"""Sending notices on the channels besides Telegram. Each file has its duty, so a mistake in one holds up no other."""

from shared.installation import notice_channels
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.notice_channels import ChannelKind, NoticeChannel
from shared.store import Store
from worker.lifecycle.duty_loop import DutyLoop
from worker.notices.channel_duty import ChannelDuty


class LocalNotices(ChannelDuty):
    kinds = (ChannelKind.COMMAND, ChannelKind.DESKTOP)

    def __init__(self, store: Store, home: Home, loop: DutyLoop, config: ConfigFile) -> None:
        super().__init__(store, loop, home.config)
        self._home = home
        self._config = config

    def find_channels(self) -> list[NoticeChannel]:
        return notice_channels.on_this_machine(self._home, self._config.current())


class AppriseNotices(ChannelDuty):
    kinds = (ChannelKind.APPRISE,)

    def __init__(self, store: Store, home: Home, loop: DutyLoop) -> None:
        super().__init__(store, loop, home.secrets)
        self._home = home

    def find_channels(self) -> list[NoticeChannel]:
        return notice_channels.addresses(self._home)
