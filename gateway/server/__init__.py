"""`solar serve`: the ledger over HTTP, for a team. A thin front end over the same pipeline as the others."""
