"""Claude Code's endpoint and login."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shared.installation.variables import CERTIFICATES, PROXIES
from worker.logins.access import ModelAccess, ModelKey
from worker.logins.credential_stores import KeychainItem
from worker.logins.logins import Login, LoginDocument, keychain_service_for, without_refresh_tokens
from worker.providers.access import urls
from worker.providers.homes import settings
from worker.providers.homes.claude import FOLDER_VARIABLE
from worker.proxy.apis.anthropic import AnthropicApi
from worker.proxy.upstream import Endpoint

URL_VARIABLE = "ANTHROPIC_BASE_URL"
KEY_VARIABLE = "ANTHROPIC_API_KEY"
_BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_SUBSCRIPTION_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
_HEADERS_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"
_CREDENTIAL_VARIABLES = (KEY_VARIABLE, _BEARER_VARIABLE, _HEADERS_VARIABLE, _SUBSCRIPTION_VARIABLE)

_VENDOR_URL = "https://api.anthropic.com"
# The variables of the user's settings that say how to reach a model. Any other could name a program, or a secret.
_MODEL_VARIABLE = re.compile(r"ANTHROPIC_\w+|CLAUDE_CODE_(USE_\w+|SKIP_\w+_AUTH|\w+_MODEL|DISABLE_EXPERIMENTAL_BETAS)")
_OTHER_VARIABLES = (*PROXIES, *CERTIFICATES, _SUBSCRIPTION_VARIABLE, "API_TIMEOUT_MS", "CLAUDE_CODE_MAX_OUTPUT_TOKENS")
_CLOUD_VARIABLE = re.compile(r"(AWS|GOOGLE|CLOUD_ML|VERTEX|AZURE)_\w+")
_CLOUD_HOSTS = {
    "BEDROCK": ("*.amazonaws.com", "*.api.aws"),
    "VERTEX": ("*.googleapis.com",),
    "FOUNDRY": ("*.azure.com", "login.microsoftonline.com"),
}


class _AccessSettings(Struct, rename="camel"):
    env: dict[str, object] = {}
    api_key_helper: str | None = None


class _Account(Struct, rename="camel"):
    """What a login to the Console, rather than a subscription, leaves in `.claude.json`."""

    primary_api_key: str


def _expires_at(login: LoginDocument) -> float | None:
    match login:
        case {"claudeAiOauth": {"expiresAt": int(milliseconds)}}:
            return milliseconds / 1000
    return None


def _lendable(login: LoginDocument) -> LoginDocument:
    """The file also holds the user's logins to MCP servers."""
    return without_refresh_tokens({"claudeAiOauth": login.get("claudeAiOauth")})


LOGIN = Login(
    ".claude/.credentials.json",
    lendable=_lendable,
    access_token=("claudeAiOauth", "accessToken"),
    expires_at=_expires_at,
    refresh_arguments=("auth", "status"),
    folder_variable=FOLDER_VARIABLE,
    keychain_service="Claude Code-credentials" if sys.platform == "darwin" else None,
)


def find(users_variables: dict[str, str]) -> ModelAccess:
    """The owner's variables in `config.toml` win over those in Claude's own settings."""
    folder = users_variables.get(FOLDER_VARIABLE)
    settings_path = Path(folder or Path.home() / ".claude", "settings.json")
    saved = settings.load(settings_path, settings.from_json, _AccessSettings)
    env = {name: str(value) for name, value in saved.env.items() if value not in (None, "")}
    from_settings = {name: env[name] for name in env if _MODEL_VARIABLE.fullmatch(name) or name in _OTHER_VARIABLES}
    helper = saved.api_key_helper
    if URL_VARIABLE in env and users_variables.get(URL_VARIABLE, env[URL_VARIABLE]) != env[URL_VARIABLE]:
        # These settings are for another endpoint, and its token must not be sent to this one.
        from_settings = {name: value for name, value in from_settings.items() if not _MODEL_VARIABLE.fullmatch(name)}
        helper = None
    variables = from_settings | users_variables
    looked_in = ("the variables of config.toml", str(settings_path))

    for cloud, cloud_hosts in _CLOUD_HOSTS.items():
        if variables.get(f"CLAUDE_CODE_USE_{cloud}", "").lower() in ("1", "true", "yes", "on"):
            return ModelAccess(
                not_sealed=f"Solar's proxy cannot read Claude's calls to {cloud.title()}, so the run holds their keys.",
                hosts=(*cloud_hosts, *urls.hosts_named_by(variables, [f"ANTHROPIC_{cloud}_BASE_URL"])),
                variables=from_settings | {name: env[name] for name in env if _CLOUD_VARIABLE.fullmatch(name)},
                looked_in=looked_in,
            )

    url = urls.checked(variables.get(URL_VARIABLE) or _VENDOR_URL, URL_VARIABLE)
    access = ModelAccess(
        endpoint=Endpoint(AnthropicApi(), url, _custom_headers(variables.get(_HEADERS_VARIABLE, ""))),
        variables=from_settings,
        withheld=(URL_VARIABLE, *_CREDENTIAL_VARIABLES),
        looked_in=looked_in,
    )
    return _with_credential(access, variables, helper)


def _with_credential(access: ModelAccess, variables: dict[str, str], helper: str | None) -> ModelAccess:
    """Add the first credential that there is, in the order in which Claude Code looks."""
    if variables.get(_BEARER_VARIABLE):
        return replace(access, key=ModelKey(headers=("authorization",), value=variables[_BEARER_VARIABLE]))
    if variables.get(KEY_VARIABLE):
        return replace(access, key=ModelKey(headers=("x-api-key",), value=variables[KEY_VARIABLE]))
    if helper:
        return replace(access, key=ModelKey(headers=("x-api-key", "authorization"), helper=("/bin/sh", "-c", helper)))
    if variables.get(_SUBSCRIPTION_VARIABLE):
        withheld = tuple(name for name in access.withheld if name != _SUBSCRIPTION_VARIABLE)
        return replace(access, token=variables[_SUBSCRIPTION_VARIABLE], withheld=withheld)

    folder = variables.get(FOLDER_VARIABLE)
    account_file = Path(folder or Path.home(), ".claude.json")
    places = [store.place for store in LOGIN.stores(variables)]
    access = replace(access, looked_in=(*access.looked_in, *places, str(account_file)))
    if LOGIN.access_token_in(LOGIN.read(variables)):
        return replace(access, uses_stored_login=True)
    console_key = _console_key(account_file, folder)
    return replace(access, key=ModelKey(headers=("x-api-key",), value=console_key)) if console_key else access


def _console_key(account_file: Path, folder: str | None) -> str | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(account_file.read_bytes(), type=_Account).primary_api_key
    if LOGIN.keychain_service is None:
        return None
    return (KeychainItem(keychain_service_for("Claude Code", folder)).read() or b"").decode(errors="replace")


def _custom_headers(lines: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines.splitlines())
    return {name.strip().lower(): value.strip() for name, colon, value in pairs if colon}
