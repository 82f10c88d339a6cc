"""Made-up subscriptions, as the real CLIs save them."""

import json
import time

from tests.support.outside_servers import jwt

ACCESS = "zzaccess-first-0123456789"


def claudes_login(seconds_left):
    login = {
        "accessToken": ACCESS,
        "refreshToken": "zzrefresh-first",
        "expiresAt": int(time.time() + seconds_left) * 1000,
    }
    account = {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
    return json.dumps({"claudeAiOauth": login | account, "mcpOAuth": {"server": {"accessToken": "zzkey-of-another"}}})


def codexs_login(seconds_left):
    account = {"https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "account"}}
    tokens = {"access_token": jwt({"exp": int(time.time() + seconds_left)}, "first"), "id_token": jwt(account)}
    tokens |= {"refresh_token": "zzrefresh-first", "account_id": "account"}
    return json.dumps(
        {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": time.strftime("%FT%TZ", time.gmtime())}
    )


LOGINS = {"claude": (".claude/.credentials.json", claudes_login), "codex": (".codex/auth.json", codexs_login)}
