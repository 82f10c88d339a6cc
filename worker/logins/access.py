"""How an agent CLI reaches its model for this user, as its settings and logins say."""

from typing import NamedTuple

from msgspec import Struct

from shared.installation.providers import UNREADABLE_API_REASON
from shared.tasks import hosts
from worker.logins.logins import Login
from worker.proxy.upstream import Endpoint


class ModelKey(Struct, frozen=True, kw_only=True):
    """An API key. The proxy adds it to each call, and the run has only a placeholder."""

    # The headers that carry it. `authorization` takes it as a bearer token. An endpoint that needs no key has none.
    headers: tuple[str, ...] = ()
    value: str = ""
    # A command that prints the key, in place of a fixed value. It is run outside the sandbox.
    helper: tuple[str, ...] = ()


class ModelAccess(Struct, frozen=True, kw_only=True):
    # This is None if the proxy cannot stand between the CLI and its model. The next two fields then say why, and which
    # hosts the CLI must reach instead.
    endpoint: Endpoint | None = None
    not_sealed: str | None = None
    hosts: tuple[str, ...] = ()
    # A run has a key, or a token that is forwarded unchanged, or the access token of the CLI's stored login.
    key: ModelKey | None = None
    token: str | None = None
    uses_stored_login: bool = False
    # `doctor` has this lent in place of the CLI's own stored login, which it must not refresh.
    other_login: Login | None = None
    # Variables that the CLI's own settings give it outside the sandbox.
    variables: dict[str, str] = {}
    # The variables that hold a key or name the endpoint. A run that goes through the proxy does not get them.
    withheld: tuple[str, ...] = ()
    # The places in which Solar looked for a login, for an error to name.
    looked_in: tuple[str, ...] = ()

    @property
    def has_credential(self) -> bool:
        return bool(self.key or self.token or self.uses_stored_login)

    @property
    def secrets(self) -> list[str]:
        """Return the values that authenticate calls, as far as they are known before the run."""
        values = [self.key.value if self.key else "", self.token or ""]
        return [value for value in values if value]


class ProxyRoute(NamedTuple):
    """What a provider must tell its CLI, so that its calls go to the proxy."""

    url: str
    # This stands for the API key. It is None if the CLI presents a login of its own.
    placeholder: str | None


UNREADABLE_API = ModelAccess(
    not_sealed=UNREADABLE_API_REASON,
    hosts=(hosts.ANY,),
    uses_stored_login=True,
)
