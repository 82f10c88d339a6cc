"""What a gateway can tell of the channels for notices, from the owner's files and from what workers have registered."""

from contextlib import suppress

from gateway.calls.call import Call
from shared.base.errors import Refusal
from shared.installation import notice_channels
from shared.installation.notice_channels import ChannelKind
from shared.records import deliveries
from shared.records.deliveries import RegisteredChannel
from shared.store import Tx
from shared.telegram import connection_state


def besides_telegram(tx: Tx, call: Call) -> list[RegisteredChannel]:
    """Return the channels that notices go to, each with its current problem."""
    configured = []
    # Health reports a mistake in either file elsewhere.
    with suppress(Refusal):
        configured += notice_channels.on_this_machine(call.home, call.config)
    with suppress(Refusal):
        configured += notice_channels.addresses(call.home)
    channels = {channel.id: RegisteredChannel.of(channel, tx.machine) for channel in configured}
    for registered in deliveries.all_channels(tx):
        # A client may start its gateway without the desktop's variables, so the worker's word on the desktop counts.
        is_out_of_sight = registered.machine != tx.machine or registered.kind is ChannelKind.DESKTOP
        if is_out_of_sight or (registered.id in channels and registered.problem):
            channels[registered.id] = registered
    return list(channels.values())


def note_for_asker(tx: Tx, call: Call) -> str | None:
    """Return what to tell a caller who asks for a notice, if it has nowhere to go."""
    has_telegram = connection_state.check(call.home).state == "ok" or connection_state.current(tx) is not None
    if has_telegram or besides_telegram(tx, call):
        return None
    return f"No channel for notices is set up, so notify_when will tell nobody. {notice_channels.how_to_set_up()}"
