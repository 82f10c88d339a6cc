"""The spend operations, one file for each family. Importing this registers them."""

from gateway.operations.spend import (  # noqa: F401
    account,
    account_alert,
    alerts,
    analysis,
    batch,
    budget,
    checking,
    costs,
    keys,
    limits,
    own_prices,
    pricing,
    providers,
    reporting,
    runs,
    server_only,
    stops,
    tags,
    team,
)
