"""What `solar serve` keeps of those who share its ledger. Of a secret, it keeps only a digest."""

import hashlib
import secrets


def new_secret(prefix: str) -> str:
    return prefix + secrets.token_hex(32)


def digest_of(secret: str) -> str:
    """With 256 random bits behind it, a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
