#!/usr/bin/python3
"""An agent that speaks the Agent Client Protocol, and follows the lines of its prompt that begin with "$ ".

"$ ask KIND [PATH]" asks for permission, "$ call METHOD" makes a request, "$ model" calls the model, "$ hang" waits to
be cancelled, "$ stop REASON" ends the turn so, "$ stay" does not exit afterwards, and any other line is run by the
shell. The answer has one line for each. "$ history" gives the number of earlier prompts in the session.
"""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

SESSION = "session-1234"
HISTORY = Path.home() / ".stand-in" / f"{SESSION}.log"
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(**fields):
    send(method="session/update", params={"sessionId": SESSION, "update": fields})


def say(text):
    update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})


def request(method, **params):
    send(id="mine", method=method, params={"sessionId": SESSION, **params})
    return json.loads(sys.stdin.readline())


def call_model():
    body = json.dumps({"model": "claude-opus-5-6", "max_tokens": 9, "stream": True, "messages": []}).encode()
    call = urllib.request.Request(f"{os.environ['MY_URL']}/v1/messages", body, {"x-api-key": os.environ["MY_KEY"]})
    with urllib.request.urlopen(call) as reply:
        reply.read()
        return reply.status


def follow(line):
    match line.split():
        case ["ask", kind, *paths]:
            call = {"toolCallId": line, "kind": kind, "title": "it", "locations": [{"path": path} for path in paths]}
            answer = request("session/request_permission", toolCall=call, options=OPTIONS)
            return answer["result"]["outcome"]["optionId"]
        case ["call", method]:
            return request(method, path="/a", command="true").get("result") or "nothing"
        case ["model"]:
            return call_model()
        case ["history"]:
            return HISTORY.read_text().count("\n") - 1
        case ["hang"]:
            update(sessionUpdate="tool_call", toolCallId="hang", title="waiting", status="in_progress")
            print("Heard", json.loads(sys.stdin.readline())["method"], file=sys.stderr, flush=True)
            return "cancelled"
        case ["stop", _] | ["stay"]:
            return "stopping"
    return subprocess.run(line, shell=True, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()


def main():
    prompt = ""
    while line := sys.stdin.readline():
        message = json.loads(line)
        result = {}
        match message["method"]:
            case "initialize":
                about = {"name": "stand-in", "version": "1.0"}
                capabilities = {"loadSession": "--forgetful" not in sys.argv}
                result = {"protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": about}
            case "session/new":
                HISTORY.parent.mkdir(exist_ok=True)
                HISTORY.write_text("")
                result = {"sessionId": SESSION}
            case "session/load":
                say("zzreplayed")
            case "session/prompt":
                prompt = message["params"]["prompt"][0]["text"]
                with HISTORY.open("a") as history:
                    history.write("prompt\n")
                for answer in [follow(step) for step in re.findall(r"^\$ (.*)$", prompt, re.MULTILINE)]:
                    say(f"{answer}\n")
                result = {"stopReason": [*re.findall(r"\$ stop (\w+)", prompt), "end_turn"][0]}
        send(id=message["id"], result=result)
    if "$ stay" in prompt:
        time.sleep(60)


if __name__ == "__main__":
    main()
