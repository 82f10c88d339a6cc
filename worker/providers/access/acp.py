"""The endpoint and key of an ACP agent, as its table in `config.toml` gives them."""

from shared.installation.config import AcpConfig
from shared.installation.providers import APIS, ApiKind
from worker.logins.access import UNREADABLE_API, ModelAccess, ModelKey, ProxyRoute
from worker.providers.access import urls
from worker.proxy.apis.anthropic import AnthropicApi
from worker.proxy.apis.base import ModelApi
from worker.proxy.apis.gemini import GeminiApi
from worker.proxy.apis.openai import OpenAiApi
from worker.proxy.upstream import Endpoint

# The reader of each kind of API, and the header that carries its key.
PROTOCOLS: dict[ApiKind, tuple[type[ModelApi], str]] = {
    "anthropic": (AnthropicApi, "x-api-key"),
    "openai": (OpenAiApi, "authorization"),
    "gemini": (GeminiApi, "x-goog-api-key"),
}


def find(users_variables: dict[str, str], config: AcpConfig) -> ModelAccess:
    if config.api is None:
        return UNREADABLE_API
    api, header = PROTOCOLS[config.api]
    usual = APIS[config.api]
    key_variable = config.api_key_env or usual.key_variable
    url_variable = config.api_url_env or usual.url_variable
    url = config.api_url or users_variables.get(url_variable) or usual.url
    key = users_variables.get(key_variable, "").strip()
    return ModelAccess(
        endpoint=Endpoint(api(), urls.checked(url, "api_url" if config.api_url else url_variable)),
        key=ModelKey(headers=(header,), value=key) if key else None,
        withheld=(key_variable, url_variable, usual.url_variable),
        looked_in=(f"{key_variable}, in the secrets file and the worker's environment",),
    )


def variables(config: AcpConfig, kind: ApiKind | None, route: ProxyRoute | None) -> dict[str, str]:
    """Return the variables that lead an agent to the proxy."""
    if kind is None or route is None or route.placeholder is None:
        return {}
    usual = APIS[kind]
    keys = dict.fromkeys((usual.key_variable, config.api_key_env or usual.key_variable), route.placeholder)
    return keys | {config.api_url_env or usual.url_variable: route.url}
