"""The service's variables that may hold a secret. They stay out of the unit, which its manager shows to others."""

from pathlib import Path

import msgspec

from shared.base import files
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import solar


def path(home: Home) -> Path:
    return home.secrets.with_name("service.json")


def read(home: Home) -> dict[str, str]:
    try:
        return msgspec.json.decode(path(home).read_bytes(), type=dict[str, str])
    except FileNotFoundError:
        return {}
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        hint = f"{path(home)} cannot be read. Remove it, then run `{solar()} worker install`."
        raise Refusal(Code.CONFIG_INVALID, hint) from error


def write(home: Home, variables: dict[str, str]) -> None:
    if variables:
        files.replace(path(home), msgspec.json.encode(variables))
    else:
        path(home).unlink(missing_ok=True)
