"""The API key that Gemini CLI saves in the system's keychain."""

import json

import keyring
import pytest
from keyring.backends.null import Keyring
from keyring.errors import KeyringLocked

from tests.support.repositories import write
from worker.providers.access import gemini

SAVED = json.dumps({"serverName": "default-api-key", "token": {"accessToken": "zzkey", "tokenType": "ApiKey"}})


@pytest.mark.parametrize(("item", "key"), [(SAVED, "zzkey"), (None, None), ("{", None), (KeyringLocked(), None)])
def test_the_saved_key_is_found_and_a_missing_damaged_or_locked_one_is_no_login(tmp_path, monkeypatch, item, key):
    def get_password(service, account):
        if isinstance(item, Exception):
            raise item
        return {("gemini-cli-api-key", "default-api-key"): item}.get((service, account))

    monkeypatch.setattr(keychain := Keyring(), "get_password", get_password)
    monkeypatch.setattr(keyring.core, "_keyring_backend", keychain)
    write(tmp_path, {".gemini/settings.json": json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}})})
    access = gemini.find({"GEMINI_CLI_HOME": str(tmp_path)})
    assert (access.key and access.key.value, access.has_credential) == (key, key is not None)
    assert "the keychain item gemini-cli-api-key" in access.looked_in
