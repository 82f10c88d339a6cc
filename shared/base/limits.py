"""The bounds that callers can see. A bound that only one module cares about lives there."""

from shared.base.clock import HOUR, MINUTE, SECOND

KIB = 1024
MIB = 1024 * KIB

CALL_SECONDS = 30
WAIT_SECONDS = 90
FORM_SECONDS = 120
# For a program that Solar starts for its own work. It is enough to check out a million files on a slow disk.
HELPER_SECONDS = 900

CALLS_AT_ONCE = 64
# Each wait holds a socket, and macOS starts a process with 256 descriptors.
WAITS_AT_ONCE = 128
CALLS_QUEUED = 1024

REQUEST_BYTES = 4 * MIB
REQUEST_DEPTH = 64
RESULT_BYTES = 2 * MIB
PAGES_PER_CALL = 10
# Codex cuts a tool result beyond about 30,000 characters; the rest of that is for the envelope.
PAGE_BYTES = 27_000
# Text is paged in chunks. JSON spends up to six bytes on a character, and one chunk must always fit a page.
CHUNK_CHARS = PAGE_BYTES // 6 - 1

# Past these, a run's output keeps its beginning and its end.
LOG_HEAD_CHARS = 32 * MIB
RESULT_HEAD_CHARS = 8 * MIB
TAIL_CHARS = 1 * MIB

OPERATION_ID_LIFE = 24 * HOUR
OPERATION_ID_SKEW = 5 * MINUTE
PENDING_APPROVAL_LIFE = 72 * HOUR
GRANTED_APPROVAL_LIFE = 15 * MINUTE
FORM_LIFE = FORM_SECONDS * SECOND

# Whoever waits for a doorbell also looks this often, so a lost ring costs only time.
LOOK_SECONDS = 3
