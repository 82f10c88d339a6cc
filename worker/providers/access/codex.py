"""Codex's endpoint and login.

Its model provider comes from its own `config.toml`, and from the owner's `-c` options.
"""

import base64
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from worker.base.failure import Failure
from worker.logins.access import ModelAccess, ModelKey
from worker.logins.logins import Login, LoginDocument
from worker.providers.access import urls
from worker.providers.homes import settings
from worker.providers.homes.codex import FOLDER_VARIABLE
from worker.proxy.apis.openai import OpenAiApi
from worker.proxy.upstream import Endpoint

_API_URL = "https://api.openai.com/v1"
_CHATGPT_URL = "https://chatgpt.com/backend-api"
_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
_ENDPOINT_SETTINGS = ("model_provider", "model_providers", "openai_base_url", "chatgpt_base_url")
_CONFIG_OPTIONS = ("-c", "--config")
_BEARER = ("authorization",)


class _KeyCommand(Struct):
    command: str
    args: tuple[str, ...] = ()


class _ModelProvider(Struct):
    base_url: str | None = None
    env_key: str | None = None
    experimental_bearer_token: str | None = None
    auth: _KeyCommand | None = None
    requires_openai_auth: bool = False
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    query_params: dict[str, str] = {}


class _AccessConfig(Struct):
    model_provider: str = "openai"
    model_providers: dict[str, _ModelProvider] = {}
    openai_base_url: str | None = None
    chatgpt_base_url: str = _CHATGPT_URL


# Codex knows these without being told.
_BUILT_IN = {
    "ollama": _ModelProvider(base_url="http://localhost:11434/v1"),
    "lmstudio": _ModelProvider(base_url="http://localhost:1234/v1"),
}


def _expires_at(login: LoginDocument) -> float | None:
    """Return the expiry time in the access token, which is a JWT."""
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        claims = login["tokens"]["access_token"].split(".")[1]
        return float(msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="))["exp"])
    return None


def _lendable(login: LoginDocument) -> LoginDocument:
    """Codex reads its plan from the id token. With its signature, that could be exchanged for an API key."""
    tokens = login.get("tokens")
    if not isinstance(tokens, dict):
        return {}
    lent = {
        "id_token": f"{str(tokens.get('id_token')).rpartition('.')[0]}.unsigned",
        "access_token": tokens.get("access_token"),
        "refresh_token": "",
        "account_id": tokens.get("account_id"),
    }
    return {"auth_mode": "chatgpt", "tokens": lent, "last_refresh": login.get("last_refresh")}


LOGIN = Login(
    ".codex/auth.json",
    lendable=_lendable,
    access_token=("tokens", "access_token"),
    expires_at=_expires_at,
    refresh_arguments=("debug", "models"),
    folder_variable=FOLDER_VARIABLE,
)


def find(users_variables: dict[str, str], owners_arguments: tuple[str, ...]) -> ModelAccess:
    folder = _folder(users_variables)
    config = _read_config(folder / "config.toml", owners_arguments)
    variables = settings.load(folder / ".env", settings.from_dotenv, dict) | users_variables
    looked_in = ("the variables of Solar's config.toml", str(folder / "config.toml"), str(folder / ".env"))
    name = config.model_provider
    provider = config.model_providers.get(name) or _BUILT_IN.get(name)
    if name == "openai":
        base_url = config.openai_base_url or variables.get("OPENAI_BASE_URL")
        provider = _ModelProvider(base_url=base_url, requires_openai_auth=True)
    if provider is None or "--oss" in owners_arguments or name.startswith("amazon-bedrock"):
        not_sealed = (
            "Solar's proxy does not know Codex's model provider, so the run has the whole network and its keys."
        )
        return ModelAccess(not_sealed=not_sealed, hosts=("*",), looked_in=looked_in)

    from_variables = {header: variables.get(source) for header, source in provider.env_http_headers.items()}
    headers = {header.lower(): value for header, value in (provider.http_headers | from_variables).items() if value}
    url = urls.checked(provider.base_url or _API_URL, "Codex's base_url")
    endpoint = Endpoint(OpenAiApi(), url, headers, provider.query_params)
    withheld = (*_KEY_VARIABLES, "OPENAI_BASE_URL", provider.env_key or "", *provider.env_http_headers.values())
    access = ModelAccess(endpoint=endpoint, withheld=withheld, looked_in=looked_in)
    if provider.env_key or not provider.requires_openai_auth:
        return replace(access, key=_providers_key(provider, variables, folder))

    access = replace(access, looked_in=(*looked_in, *(store.place for store in LOGIN.stores(variables))))
    login = LOGIN.read(variables) or {}
    is_subscription = LOGIN.access_token_in(login) is not None and login.get("auth_mode") != "apikey"
    if is_subscription and not variables.get("CODEX_API_KEY"):
        chatgpt_url = urls.checked(f"{config.chatgpt_base_url.rstrip('/')}/codex", "Codex's chatgpt_base_url")
        return replace(access, endpoint=replace(endpoint, url=provider.base_url or chatgpt_url), uses_stored_login=True)
    key = variables.get("CODEX_API_KEY") or login.get("OPENAI_API_KEY") or variables.get("OPENAI_API_KEY")
    return replace(access, key=ModelKey(headers=_BEARER, value=str(key))) if key else access


def provider_name(users_variables: dict[str, str], owners_arguments: tuple[str, ...]) -> str:
    """Return the name of the model provider that Codex uses when it is left to the user's own settings."""
    return _read_config(_folder(users_variables) / "config.toml", owners_arguments).model_provider


def without_endpoint(owners_arguments: tuple[str, ...]) -> list[str]:
    """Return the owner's arguments without those that name an endpoint, which may hold its key."""
    kept = []
    for words, override in _split_options(owners_arguments):
        if override is None or override.partition("=")[0].strip().partition(".")[0] not in _ENDPOINT_SETTINGS:
            kept += words
    return kept


def _folder(users_variables: dict[str, str]) -> Path:
    return Path(users_variables.get(FOLDER_VARIABLE) or Path.home() / ".codex")


def _providers_key(provider: _ModelProvider, variables: dict[str, str], folder: Path) -> ModelKey:
    if provider.env_key:
        if not variables.get(provider.env_key):
            raise Failure(
                "provider_authentication",
                f"Codex's model provider takes its key from {provider.env_key}. Solar looked in {folder / '.env'}, "
                "and in providers.codex of its own config.toml. Put the key in the secrets file, and list it in "
                "providers.codex.pass_env.",
            )
        return ModelKey(headers=_BEARER, value=variables[provider.env_key])
    if provider.experimental_bearer_token:
        return ModelKey(headers=_BEARER, value=provider.experimental_bearer_token)
    if provider.auth:
        return ModelKey(headers=_BEARER, helper=(provider.auth.command, *provider.auth.args))
    return ModelKey()


def _read_config(path: Path, owners_arguments: tuple[str, ...]) -> _AccessConfig:
    config: dict[str, Any] = settings.load(path, settings.from_toml, dict)
    try:
        for _, override in _split_options(owners_arguments):
            if override is not None:
                _apply(config, override)
        return msgspec.convert(config, _AccessConfig)
    except (msgspec.ValidationError, AttributeError, TypeError) as error:
        message = f"Codex's model provider, in {path} or providers.codex.args, cannot be read: {error}"
        raise Failure("provider_settings_invalid", message) from None


def _apply(config: dict[str, Any], override: str) -> None:
    """Apply one `-c key=value` as Codex does: the value is TOML if it parses as that, and otherwise text."""
    dotted_key, _, text = override.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip().strip("\"'")
    *tables, key = dotted_key.strip().split(".")
    for table in tables:
        config = config.setdefault(table, {})
    earlier = config.get(key)
    config[key] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value


def _split_options(arguments: tuple[str, ...]) -> Iterator[tuple[list[str], str | None]]:
    """Yield the words of each argument, with its `key=value` if it overrides a setting."""
    remaining = iter(arguments)
    for word in remaining:
        if word in _CONFIG_OPTIONS:
            override = next(remaining, "")
            yield [word, override], override
        elif word.startswith("--config="):
            yield [word], word.removeprefix("--config=")
        elif word.startswith("-c"):
            yield [word], word.removeprefix("-c").removeprefix("=")
        else:
            yield [word], None
