"""The limits that callers can see. A limit that only one module uses is defined in that module."""

from shared.base.clock import HOUR, MINUTE, SECOND

KIB = 1024
MIB = 1024 * KIB

CALL_SECONDS = 30
WAIT_SECONDS = 90
FORM_SECONDS = 120
# The time limit of a program that Solar starts for its own work. It is enough to check out a million files on a slow
# disk.
HELPER_SECONDS = 900

CALLS_AT_ONCE = 64
# Each wait holds a socket, and macOS starts a process with 256 descriptors.
WAITS_AT_ONCE = 128
CALLS_QUEUED = 1024

REQUEST_BYTES = 4 * MIB
REQUEST_DEPTH = 64
RESULT_BYTES = 2 * MIB
PAGES_PER_CALL = 10
# Codex cuts off a tool result at about 30,000 characters. A page leaves some of those for the envelope.
PAGE_BYTES = 27_000
# Text is paged in chunks. JSON spends up to six bytes on a character, and one chunk must always fit a page.
CHUNK_CHARS = PAGE_BYTES // 6 - 1

# When a run's output exceeds these sizes, only its beginning and its end are kept.
LOG_HEAD_CHARS = 32 * MIB
RESULT_HEAD_CHARS = 8 * MIB
TAIL_CHARS = 1 * MIB

OPERATION_ID_LIFE = 24 * HOUR
OPERATION_ID_SKEW = 5 * MINUTE
PENDING_APPROVAL_LIFE = 72 * HOUR
GRANTED_APPROVAL_LIFE = 15 * MINUTE
FORM_LIFE = FORM_SECONDS * SECOND

# A process that waits for the doorbell also polls the store this often, so a lost ring only causes a delay.
POLL_SECONDS = 3
