"""Environment variables: those of Solar's own that several modules name, and those that a child inherits."""

import os

API_URL = "SOLAR_API_URL"
API_KEY = "SOLAR_API_KEY"
DATABASE_URL = "SOLAR_DATABASE_URL"

# A service saves these, which tell a program how to reach the network.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXIES = (*_PROXIES, *map(str.lower, _PROXIES))
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_INHERITED = frozenset({"HOME", "PATH", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", *PROXIES, *CERTIFICATES})


def inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}
