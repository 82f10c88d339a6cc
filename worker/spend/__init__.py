"""A run's money: counting its calls as it makes them, and telling a remote ledger."""
