"""The records that both processes keep: the journal, the audit, the outbox, workers and workspaces."""
