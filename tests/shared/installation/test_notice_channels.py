import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.installation import notice_channels
from shared.installation.config import Config
from tests.support.notice_receivers import Program, set_addresses

ADDRESSES = ["ntfy://hush", "mailtos://me:hush@example.org?to=a@example.org,b@example.org", "slack://a/b/hush/#ops"]


@given(st.permutations(ADDRESSES), st.sampled_from([",", ", ", " ", ";", " ,\n  "]), st.sampled_from(["", ",", " "]))
def test_addresses_are_read_as_people_list_them(home, addresses, separator, end):
    set_addresses(home.root, f'"{separator.join([*addresses, addresses[0]])}{end}"')
    channels = notice_channels.addresses(home)
    assert [channel.target for channel in channels] == [(address,) for address in addresses]
    assert "hush" not in str([(channel, channel.id, channel.name, channel.problem) for channel in channels])


@pytest.mark.parametrize("value", ["ntfy.sh/hush", "ntfy://a, ntfy.sh/hush", "[ntfy://hush]", "ntfy://a?title=hush it"])
def test_a_malformed_address_is_named_by_its_place_and_spoils_no_other(home, value):
    set_addresses(home.root, f"{value},ntfy://fine")
    bad, good = notice_channels.addresses(home)
    assert (bad.name, "must look like" in bad.problem) == ("SOLAR_NOTIFY_URLS address 1", True)
    assert good.target == ("ntfy://fine",)


def test_without_the_extra_an_address_says_how_to_install_it(home, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    set_addresses(home.root, "ntfy://hush")
    assert "'.[notify]'" in notice_channels.addresses(home)[0].problem


def test_the_desktop_needs_a_session_and_a_notifier_and_gives_way_to_a_command(home, tmp_path, monkeypatch):
    def kinds(**settings):
        return [channel.kind for channel in notice_channels.on_this_machine(home, Config(**settings))]

    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in notice_channels.DESKTOP_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    notifier = Program(tmp_path / "notify-send")
    assert kinds() == []
    (tmp_path / "bus").touch()
    assert (kinds(), kinds(notify_command=("true",))) == (["desktop"], ["command"])
    notifier.path.unlink()
    assert kinds() == []
