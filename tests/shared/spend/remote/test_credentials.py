import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked

from shared.base.errors import Refusal
from shared.spend import remote
from shared.spend.remote import credentials
from tests.support.solwyn_api import BUDGET, KEY, PROJECT, reply

pytestmark = pytest.mark.anyio

STORED = "sk_proj_" + "2" * 64


class Keychain(KeyringBackend):
    priority = 1

    def __init__(self):
        super().__init__()
        self.entries, self.is_locked = {}, False

    def get_password(self, service, username):
        if self.is_locked:
            raise KeyringLocked
        return self.entries.get((service, username))

    def set_password(self, service, username, password):
        self.entries[service, username] = password

    def delete_password(self, service, username):
        del self.entries[service, username]


@pytest.fixture
def keychain():
    keyring.set_keyring(installed := Keychain())
    return installed


@pytest.fixture
async def used(api, connect):
    """The token with which a read is made now, or the code that it is refused with."""
    api.on("~/budget", reply(BUDGET))
    async with connect(api.url, project=PROJECT) as client:

        async def read(operation="budget_status"):
            api.heard.clear()
            envelope = await client.call(operation)
            return api.heard[0].headers["authorization"].split()[1] if api.heard else envelope["error"]["code"]

        yield read


@pytest.mark.parametrize("has_keychain", [True, False])
async def test_each_call_takes_the_environments_key_then_the_stored_one_then_the_login(
    api, home, used, monkeypatch, request, has_keychain
):
    if has_keychain:
        request.getfixturevalue("keychain")
    assert await used() == "authentication_required"
    credentials.store(home, api.url, "login", "token:token")
    assert await used() == "token"
    credentials.store(home, api.url, "key", STORED)
    assert (await used(), home.secrets.exists()) == (STORED, not has_keychain)
    monkeypatch.setenv("SOLAR_API_KEY", f"{KEY}\r\n")
    assert await used() == KEY
    monkeypatch.delenv("SOLAR_API_KEY")
    credentials.forget(home, api.url)
    assert await used() == "authentication_required"


@pytest.mark.parametrize("value", ["", " ", KEY[:-1], f"{KEY}\nx-other: 1"])
async def test_an_unusable_key_in_the_environment_is_not_passed_over(api, home, used, monkeypatch, value):
    credentials.store(home, api.url, "key", STORED)
    monkeypatch.setenv("SOLAR_API_KEY", value)
    assert await used() == "authentication_required"


async def test_a_locked_keychain_is_not_passed_over(api, home, used, request):
    credentials.store(home, api.url, "login", "token:token")
    request.getfixturevalue("keychain").is_locked = True
    assert await used() == "authentication_required"


async def test_a_key_masks_the_login_and_a_login_is_no_key(api, home, used, connect):
    credentials.store(home, api.url, "login", "token:token")
    async with connect(api.url) as client:
        assert await client.refusal("record_call", {"provider": "a", "model": "b"}) == "project_key_required"
        assert await client.refusal("budget_status") == "project_required"
    credentials.store(home, api.url, "key", STORED)
    assert await used("list_projects") == "authentication_required"


async def test_what_is_stored_for_one_server_is_not_sent_to_another(home, used):
    credentials.store(home, "https://ledger.example.com", "key", STORED)
    assert await used() == "authentication_required"


@pytest.mark.parametrize(
    "typed", ["https://ledger.example.com", " HTTPS://Ledger.example.com/\n", "https://ledger.example.com/api/v1/"]
)
def test_a_url_has_one_spelling(typed):
    assert remote.canonical_url(typed) == "https://ledger.example.com"


@pytest.mark.parametrize(
    "typed",
    [
        *("http://ledger.example.com", "http://127.0.0.1.example.com", "http://localhost@example.com", "example.com"),
        *("https://user:secret@example.com", "https://example.com?a=b", "https://example.com:99999", "https://[::"),
    ],
)
def test_a_url_that_is_malformed_or_would_show_the_key_is_refused(typed):
    with pytest.raises(Refusal, match="config_invalid"):
        remote.canonical_url(typed)
