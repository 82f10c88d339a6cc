"""Environment variables: Solar's own that several modules use, and the ones that a child process inherits."""

import os

API_URL = "SOLAR_API_URL"
API_KEY = "SOLAR_API_KEY"
DATABASE_URL = "SOLAR_DATABASE_URL"

# These variables tell a program how to reach the network, so the worker's service saves them.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXIES = (*_PROXIES, *map(str.lower, _PROXIES))
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_INHERITED = frozenset({"HOME", "PATH", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", *PROXIES, *CERTIFICATES})


def inherited() -> dict[str, str]:
    """Return the part of this process's environment that a child inherits."""
    return {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("LC_")}
