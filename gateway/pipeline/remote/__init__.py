"""Sending the spend operations to a remote ledger, in place of running their handlers here."""

from gateway.pipeline.remote.forwarder import Forwarder

__all__ = ["Forwarder"]
