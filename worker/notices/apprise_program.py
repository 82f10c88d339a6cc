"""The program that sends one notice to one Apprise address.

It reads the address, the title and the text as a JSON list, and prints a `SendAttempt`. As a process of its own, it
keeps Apprise's memory and its logs, which can quote the address, out of the worker, and can be stopped at a deadline.

Apprise says only whether it succeeded. A retry is safe only if the notice is known not to have arrived, so this program
also watches whether any connection opened, and what each HTTP request was answered.
"""

import http.client
import re
import socket
import sys
from contextlib import redirect_stdout
from typing import Any

import apprise
import msgspec

from shared.installation.notice_channels import NOT_ACCEPTED
from worker.notices.attempts import AttemptOutcome, SendAttempt

# Even in plain text, some chat services turn these into a call to other people, or a link that hides where it leads.
_CHAT_MARKUP = re.compile(r"(?<=@)(?=(everyone|here|channel|all|room)\b)|(?<=<@)|(?<=\])(?=\()", re.IGNORECASE)


class _Traffic:
    """What this process has done on the network since the object was made."""

    def __init__(self) -> None:
        self.has_connected = False
        # The status of each HTTP reply, or 0 for one that never came.
        self.statuses: list[int] = []
        connect = socket.socket.connect
        get_response = http.client.HTTPConnection.getresponse

        def watched_connect(connection: socket.socket, address: Any) -> None:
            connect(connection, address)
            self.has_connected = True

        def watched_get_response(connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
            self.statuses.append(0)
            response = get_response(connection)
            self.statuses[-1] = response.status
            return response

        socket.socket.connect = watched_connect  # type: ignore[method-assign, assignment]
        http.client.HTTPConnection.getresponse = watched_get_response  # type: ignore[method-assign, assignment]

    def explain_failure(self) -> SendAttempt:
        if not self.has_connected:
            return SendAttempt(AttemptOutcome.NOT_SENT, "Its server cannot be reached.")
        if not self.statuses or not self.statuses[-1]:
            return SendAttempt(AttemptOutcome.UNKNOWN, "Its server was reached, but did not confirm the notice.")
        problem = f"Its server answered with HTTP status {self.statuses[-1]}."
        # Any other server error may come from a front server that had already passed the request on.
        if all(400 <= status < 500 or status == 503 for status in self.statuses):
            return SendAttempt(AttemptOutcome.REFUSED, problem)
        return SendAttempt(AttemptOutcome.UNKNOWN, problem)


def _send(address: str, title: str, text: str) -> SendAttempt:
    service = apprise.Apprise.instantiate(address)
    if service is None:
        return SendAttempt(AttemptOutcome.NOT_SENT, NOT_ACCEPTED)
    traffic = _Traffic()
    body = _CHAT_MARKUP.sub("\N{ZERO WIDTH SPACE}", text)
    if apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return SendAttempt(AttemptOutcome.SENT)
    return traffic.explain_failure()


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        attempt = _send(*msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, str, str]))
    sys.stdout.buffer.write(msgspec.json.encode(attempt))
