"""The members and keys that share the ledger of `solar serve`. Only a digest of each secret is stored."""

import hashlib
import secrets


def new_secret(prefix: str) -> str:
    return prefix + secrets.token_hex(32)


def digest_of(secret: str) -> str:
    """Return the digest of a secret. A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
