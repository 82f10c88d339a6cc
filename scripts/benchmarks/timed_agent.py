"""A stand-in for Claude that times calls to its model, and answers with the result. It uses only the standard library.

Its prompt's last line has the size of a request, the number of calls, and the number of events in each reply.
"""

import http.client
import json
import os
import statistics
import sys
import time
from urllib.parse import urlsplit

request_bytes, calls, reply_events = map(int, sys.stdin.read().splitlines()[-1].split())
# A conversation of tool calls and their results, each about a kilobyte, as an agent's is.
turn = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "call", "name": "Read", "input": {"path": "a.py"}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call", "content": "x = f(a, 'b')\n" * 55}]},
]
messages = [{"role": "user", "content": f"events={reply_events};"}, *turn * (request_bytes // 1000)]
body = json.dumps({"model": "claude-sonnet-4-5", "max_tokens": 1000, "stream": True, "messages": messages}).encode()
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "content-type": "application/json"}
connection = http.client.HTTPConnection(urlsplit(os.environ["ANTHROPIC_BASE_URL"]).netloc)

first_bytes, wholes = [], []
for _ in range(calls):
    started = time.perf_counter()
    connection.request("POST", "/v1/messages", body, headers)
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    reply.read1()
    first_bytes.append(time.perf_counter() - started)
    while reply.read(65536):
        pass
    wholes.append(time.perf_counter() - started)
    # An agent runs a tool between two calls, and both proxies do their bookkeeping meanwhile.
    time.sleep(0.03)
medians = f"{statistics.median(first_bytes) * 1000} {statistics.median(wholes) * 1000}"
print(json.dumps({"type": "result", "is_error": False, "result": medians, "modelUsage": {}}))
