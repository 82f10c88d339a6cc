"""Gemini CLI's endpoint and login."""

import getpass
import hashlib
import re
import socket
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from worker.logins.access import ModelAccess, ModelKey
from worker.logins.credential_stores import CredentialFile
from worker.logins.logins import Login, LoginDocument
from worker.providers.access import urls
from worker.providers.homes import settings
from worker.providers.homes.gemini import API_KEY_METHOD, HOME_VARIABLE, saved_login_method
from worker.proxy.apis.gemini import GeminiApi
from worker.proxy.upstream import Endpoint

URL_VARIABLE = "GOOGLE_GEMINI_BASE_URL"
KEY_VARIABLE = "GEMINI_API_KEY"
_HEADERS_VARIABLE = "GEMINI_CLI_CUSTOM_HEADERS"
_KEY_VARIABLES = (KEY_VARIABLE, "GOOGLE_API_KEY")
# The variables of the user's `.env` that say how to reach a model.
_ACCESS_VARIABLE = re.compile(
    r"GOOGLE_(API_KEY|CLOUD_\w+|GENAI_\w+|\w+_BASE_URL)|GEMINI_(API_KEY\w*|CLI_CUSTOM_HEADERS)"
)

_VENDOR_URL = "https://generativelanguage.googleapis.com"
_GOOGLE_LOGIN = "oauth-personal"
_KEYCHAIN_SERVICE = "gemini-cli-api-key"
_KEYCHAIN_ACCOUNT = "default-api-key"
_LOGIN_FILE = ".gemini/oauth_creds.json"


class _SavedToken(Struct, rename="camel"):
    access_token: str


class _SavedKey(Struct):
    token: _SavedToken


def _expires_at(login: LoginDocument) -> float | None:
    milliseconds = login.get("expiry_date")
    return milliseconds / 1000 if isinstance(milliseconds, int | float) else None


def _lendable(login: LoginDocument) -> LoginDocument:
    return {name: login[name] for name in ("access_token", "token_type", "scope", "expiry_date") if name in login}


def _home_to_refresh_in(login: LoginDocument) -> dict[str, LoginDocument]:
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    security = {"auth": {"selectedType": _GOOGLE_LOGIN}, "folderTrust": {"enabled": False}}
    return {_LOGIN_FILE: login | {"expiry_date": 1}, ".gemini/settings.json": quiet | {"security": security}}


LOGIN = Login(
    _LOGIN_FILE,
    lendable=_lendable,
    access_token=("access_token",),
    expires_at=_expires_at,
    refresh_arguments=("--list-sessions",),
    home_to_refresh_in=_home_to_refresh_in,
    home_variable=HOME_VARIABLE,
)


def find(users_variables: dict[str, str]) -> ModelAccess:
    folder = Path(users_variables.get(HOME_VARIABLE) or Path.home(), ".gemini")
    dotenv = settings.load(folder / ".env", settings.from_dotenv, dict)
    from_dotenv = {name: value for name, value in dotenv.items() if _ACCESS_VARIABLE.fullmatch(name)}
    variables = from_dotenv | users_variables
    looked_in = ("the variables of config.toml", str(folder / ".env"))
    method = saved_login_method(folder) or _method_in(variables)
    if method != API_KEY_METHOD:
        return _through_google(method, variables, from_dotenv, looked_in)

    url = urls.checked(variables.get(URL_VARIABLE) or _VENDOR_URL, URL_VARIABLE)
    saved_keys = CredentialFile(folder / "gemini-credentials.json")
    access = ModelAccess(
        endpoint=Endpoint(GeminiApi(), url, _custom_headers(variables.get(_HEADERS_VARIABLE, ""))),
        variables=from_dotenv,
        withheld=(URL_VARIABLE, _HEADERS_VARIABLE, *_KEY_VARIABLES),
        looked_in=(*looked_in, saved_keys.place, f"the keychain item {_KEYCHAIN_SERVICE}"),
    )
    key = variables.get(KEY_VARIABLE) or _key_in_file(saved_keys)
    if not key and saved_login_method(folder):
        key = _key_in_keychain()
    if not key:
        return access
    is_bearer = variables.get("GEMINI_API_KEY_AUTH_MECHANISM") == "bearer"
    return replace(access, key=ModelKey(headers=("authorization" if is_bearer else "x-goog-api-key",), value=key))


def _method_in(variables: dict[str, str]) -> str:
    if variables.get("GOOGLE_GENAI_USE_GCA") == "true":
        return _GOOGLE_LOGIN
    return "vertex-ai" if variables.get("GOOGLE_GENAI_USE_VERTEXAI") == "true" else API_KEY_METHOD


def _through_google(
    method: str, variables: dict[str, str], from_dotenv: dict[str, str], looked_in: tuple[str, ...]
) -> ModelAccess:
    is_login = method == _GOOGLE_LOGIN
    if is_login:
        not_sealed = "Gemini uses a Google login, so it reaches Google's hosts by itself."
    else:
        not_sealed = "Solar's proxy cannot read Gemini's calls to Google Cloud, so the run holds their keys."
    own_endpoints = urls.hosts_named_by(variables, ("CODE_ASSIST_ENDPOINT", "GOOGLE_VERTEX_BASE_URL", URL_VARIABLE))
    return ModelAccess(
        not_sealed=not_sealed,
        hosts=("*.googleapis.com", *own_endpoints),
        uses_stored_login=is_login,
        variables=from_dotenv,
        withheld=_KEY_VARIABLES if is_login else (),
        looked_in=(*looked_in, *(store.place for store in LOGIN.stores(variables))),
    )


def _key_in_file(store: CredentialFile) -> str | None:
    """With no keychain, Gemini encrypts its keys under one that it derives from the machine's and the user's names."""
    content = store.read()
    if not content:
        return None
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    salt = f"{socket.gethostname()}-{getpass.getuser()}-gemini-cli".encode()
    file_key = hashlib.scrypt(b"gemini-cli-oauth", salt=salt, n=16_384, r=8, p=1, dklen=32)
    with suppress(ValueError, LookupError, InvalidTag):
        nonce, tag, encrypted = map(bytes.fromhex, content.decode().split(":"))
        services = msgspec.json.decode(
            AESGCM(file_key).decrypt(nonce, encrypted + tag, None), type=dict[str, dict[str, str]]
        )
        return _key_in(services[_KEYCHAIN_SERVICE][_KEYCHAIN_ACCOUNT])
    return None


def _key_in_keychain() -> str | None:
    import keyring
    from keyring.errors import KeyringError

    with suppress(KeyringError, ValueError):
        return _key_in(keyring.get_password(_KEYCHAIN_SERVICE, _KEYCHAIN_ACCOUNT) or "")
    return None


def _key_in(saved: str) -> str:
    return msgspec.json.decode(saved, type=_SavedKey).token.access_token


def _custom_headers(text: str) -> dict[str, str]:
    """The headers are separated by those commas that are followed by another name and a colon."""
    pairs = (entry.partition(":") for entry in re.split(r",(?=\s*[^,:]+:)", text))
    return {name.strip().lower(): value.strip() for name, colon, value in pairs if colon}
