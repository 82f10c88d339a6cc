"""The worker's mode for `solar notify test`: one notice on every channel at once, with no retry."""

import anyio

from shared.base import clock, ids
from shared.base.errors import Refusal
from shared.installation import notice_channels
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.notice_channels import ChannelTrial, NoticeChannel
from shared.records import deliveries
from shared.store import Store, open_store
from shared.telegram import settings
from shared.telegram.bot import connect
from shared.telegram.failures import TelegramFailure
from worker.notices import senders
from worker.notices.payload import NoticePayload

_TEXT = "This is a test notice from Solar."


async def try_every_channel(home: Home) -> list[ChannelTrial]:
    channels = notice_channels.on_this_machine(home, ConfigFile(home.config).current())
    channels += notice_channels.addresses(home)
    payload = NoticePayload(id=ids.ordered_id(), kind="test", created_at=clock.to_datetime(clock.now()), text=_TEXT)
    trials: list[ChannelTrial] = []

    async def try_channel(store: Store, channel: NoticeChannel) -> None:
        attempt = await senders.send(channel, payload)
        trials.append(ChannelTrial(channel.name, attempt.problem))
        if attempt.problem is None:
            await store.write(deliveries.report, channel.id, None)

    async with open_store(home) as store, anyio.create_task_group() as tasks:
        for channel in channels:
            tasks.start_soon(try_channel, store, channel)
        telegram = await _try_telegram(home)
    return sorted(trials, key=lambda trial: trial.channel) + telegram


async def _try_telegram(home: Home) -> list[ChannelTrial]:
    problem = None
    try:
        configured = settings.load(home)
        if configured is None or configured.chat_id is None:
            return []
        async with connect(configured) as bot:
            await bot.send(configured.chat_id, _TEXT)
    except Refusal as refusal:
        problem = refusal.hint
    except TelegramFailure as failure:
        problem = failure.message
    return [ChannelTrial("Telegram", problem)]
