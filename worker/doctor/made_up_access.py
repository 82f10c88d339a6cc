"""The access that a rehearsal runs under. It leads to the scripted model, and holds nothing of the user's login.

A CLI starts differently on a subscription than with a key, so a user who has a subscription gets a made-up one.
"""

import base64
import json
import re
import time

from msgspec.structs import replace

from shared.installation.providers import APIS, ProviderRecord
from worker.logins.access import ModelAccess, ModelKey
from worker.logins.logins import Login, LoginDocument
from worker.providers.access import claude, codex
from worker.providers.access.acp import PROTOCOLS
from worker.proxy.upstream import Endpoint
from worker.run import environment

# These variables would send a CLI to another endpoint or to a cloud, in place of the proxy.
_ROUTING_VARIABLE = re.compile(r"\w+_BASE_URL|(CLAUDE_CODE|GOOGLE_GENAI)_USE_\w+")
_LOGIN_SECONDS = 86_400


class _FixedLogin(Login, frozen=True, kw_only=True):
    """A login that is read from no store, and has no command to refresh it."""

    document: LoginDocument

    def read(self, variables: dict[str, str]) -> LoginDocument:
        return self.document


def in_place_of(
    real: ModelAccess, record: ProviderRecord, users_variables: dict[str, str], url: str, key: str
) -> ModelAccess:
    """Return an access to the model at `url`. Its credential is `key`, or a token that contains it."""
    withheld = set(real.withheld)
    for name, value in (real.variables | users_variables).items():
        if environment.is_key(name) or _ROUTING_VARIABLE.fullmatch(name) or value in real.secrets:
            withheld.add(name)
    api, header = next(PROTOCOLS[kind] for kind, known in APIS.items() if known.vendor == record.vendor)
    access = ModelAccess(endpoint=Endpoint(api(), url), variables=real.variables, withheld=tuple(withheld))
    if real.uses_stored_login and record.name == "claude":
        return replace(access, uses_stored_login=True, other_login=_fixed(claude.LOGIN, _claude_subscription(key)))
    if real.uses_stored_login and record.name == "codex":
        return replace(access, uses_stored_login=True, other_login=_fixed(codex.LOGIN, _codex_subscription(key)))
    return replace(access, key=ModelKey(headers=(header,), value=key))


def _fixed(login: Login, document: LoginDocument) -> Login:
    return _FixedLogin(login.path, lendable=login.lendable, access_token=login.access_token, document=document)


def _claude_subscription(key: str) -> LoginDocument:
    expires_at_ms = int(time.time() + _LOGIN_SECONDS) * 1000
    login = {"accessToken": key, "expiresAt": expires_at_ms, "scopes": ["user:inference"], "subscriptionType": "max"}
    return {"claudeAiOauth": login}


def _codex_subscription(key: str) -> LoginDocument:
    account = {"https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "rehearsal"}}
    tokens = {
        "access_token": _web_token({"exp": int(time.time() + _LOGIN_SECONDS)}, signature=key),
        "id_token": _web_token(account, signature="unsigned"),
        "account_id": "rehearsal",
    }
    return {"tokens": tokens, "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}


def _web_token(claims: LoginDocument, signature: str) -> str:
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, claims)]
    return ".".join([*parts, signature])
