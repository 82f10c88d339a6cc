"""The pool's policy. Every claim reads the revision that was last applied."""

from typing import Annotated, Literal, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.store import Tx

Capacity: TypeAlias = Annotated[int, Meta(ge=1, le=64, description="How many runs at once.")]
ExclusiveWait: TypeAlias = Annotated[
    int, Meta(ge=1, le=86_400, description="How long a blocked task may be overtaken by those that conflict with it.")
]
ReaderProfile: TypeAlias = Literal["ask_readonly_v1", "repository_readonly_v1", "text_only_review_v1"]


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    schema_version: Literal[1] = 1
    revision: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    global_capacity: Capacity = 3
    # Providers and profiles are plain strings here, because a newer version may have applied names that this version
    # does not know.
    provider_capacity: dict[str, Capacity] = {}
    exclusive_wait_seconds: ExclusiveWait = 60
    # A reader whose profile is not listed here has its workspace to itself.
    enabled_reader_profiles: tuple[str, ...] = get_args(ReaderProfile)


def applied(tx: Tx) -> Policy:
    stored = tx.value("SELECT policy_json FROM pool_policies ORDER BY revision DESC LIMIT 1")
    if stored is None:
        return Policy()
    try:
        return msgspec.json.decode(stored, type=Policy)
    except msgspec.DecodeError as error:
        # An unknown field may be a limit, so no task may start under a policy that cannot be read in full.
        hint = f"The applied policy is damaged, or needs a newer version of Solar. {error}."
        raise Refusal(Code.POLICY_INVALID, hint) from error


def apply(tx: Tx, policy: Policy, now: Instant) -> None:
    tx.execute(
        "INSERT INTO pool_policies (revision, applied_at, policy_json) VALUES (?, ?, ?)",
        policy.revision,
        now,
        as_json(policy),
    )
