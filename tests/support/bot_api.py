"""A Bot API server on loopback, with Telegram's documented replies, limits and errors."""

import itertools
import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

SECRET = "made-up_SECRET-of-a-bot"
TOKEN = f"123456:{SECRET}"
OWNER, GROUP, STRANGER = 4242, -1007, 99


def error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return status, json.dumps(body | ({"parameters": parameters} if parameters else {}))


def flood(seconds):
    return error(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


BLOCKED = error(403, "Forbidden: bot was blocked by the user")
CONFLICT = error(409, "Conflict: terminated by other getUpdates request; make sure that only one bot is running")
# As from a proxy that quotes the path.
BROKEN = 500, f"<html>Cannot POST /bot{TOKEN}/sendMessage</html>"
# The request is carried out, and the connection then drops.
ANSWER_LOST = object()


def _chat(chat_id):
    return {"id": chat_id, "type": "private" if chat_id > 0 else "supergroup"}


def _user(user_id):
    return {"id": user_id, "is_bot": False, "first_name": f"User{user_id}"}


class BotApi:
    def __init__(self):
        self.url = None
        self.token = TOKEN
        # For each method, what its next calls meet. None lets one through.
        self.faults = defaultdict(list)
        self.calls = []
        self.messages = []
        self.toasts = []
        self._updates = []
        self._ids = itertools.count(1000)
        self._news = threading.Condition()
        self._polls = 0

    def install(self, home, **values):
        """Write the secrets file. A value of None leaves its name out."""
        values = {"BOT_TOKEN": self.token, "CHAT_ID": OWNER, "API_URL": self.url} | values
        (path := home / "secrets" / "installation.env").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"TELEGRAM_{name}={value}\n" for name, value in values.items() if value is not None))
        path.chmod(0o600)
        return path

    @property
    def texts(self):
        return [message["text"] for message in self.messages]

    @property
    def prompts(self):
        return [message for message in self.messages if "reply_markup" in message]

    def times(self, method):
        return [at for name, _, at in self.calls if name == method]

    def tap(self, message, label, user=OWNER, data=None):
        buttons = {button["text"]: button["callback_data"] for button in message["reply_markup"]["inline_keyboard"][0]}
        query = {"id": str(next(self._ids)), "from": _user(user), "chat_instance": "1", "message": dict(message)}
        self._push(callback_query=query | {"data": data or buttons[label]})

    def say(self, text, user=OWNER, chat=OWNER, replying_to=None):
        message = {"message_id": next(self._ids), "date": int(time.time()), "chat": _chat(chat), "from": _user(user)}
        message |= {"reply_to_message": dict(replying_to)} if replying_to else {}
        self._push(message=message | {"text": text})

    def _push(self, **update):
        with self._news:
            self._updates.append({"update_id": next(self._ids), **update})
            self._news.notify_all()

    def answer(self, path, given):
        token, _, method = path.removeprefix("/bot").partition("/")
        if token != self.token:
            return error(401, "Unauthorized")
        self.calls.append((method, given, time.monotonic()))
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if isinstance(fault, tuple):
            return fault
        result = getattr(self, f"_{method}")(given)
        return fault or (result if isinstance(result, tuple) else (200, json.dumps({"ok": True, "result": result})))

    def _getMe(self, given):  # noqa: N802
        return {"id": 123456, "is_bot": True, "first_name": "Solar", "username": "made_up_bot"}

    def _getUpdates(self, given):  # noqa: N802
        with self._news:
            self._updates = [it for it in self._updates if it["update_id"] >= int(given.get("offset", 0))]
            self._polls = poll = self._polls + 1
            self._news.notify_all()
            self._news.wait_for(lambda: self._updates or self._polls != poll, float(given.get("timeout", 0)))
            return list(self._updates) if self._polls == poll else CONFLICT

    def _sendMessage(self, given):  # noqa: N802
        if refusal := self._refusal(given):
            return refusal
        message = {"message_id": next(self._ids), "date": int(time.time()), "chat": _chat(int(given["chat_id"]))}
        message["text"] = given["text"]
        if "reply_markup" in given:
            message["reply_markup"] = json.loads(given["reply_markup"])
            if any(len(it["callback_data"].encode()) > 64 for it in message["reply_markup"]["inline_keyboard"][0]):
                return error(400, "Bad Request: BUTTON_DATA_INVALID")
        self.messages.append(message)
        return message

    def _editMessageText(self, given):  # noqa: N802
        message = next((it for it in self.messages if it["message_id"] == int(given["message_id"])), None)
        if refusal := self._refusal(given) if message else error(400, "Bad Request: message to edit not found"):
            return refusal
        if message["text"] == given["text"] and "reply_markup" not in message:
            return error(400, "Bad Request: message is not modified")
        message.pop("reply_markup", None)
        message["text"] = given["text"]
        return message

    def _editMessageReplyMarkup(self, given):  # noqa: N802
        message = next(it for it in self.messages if it["message_id"] == int(given["message_id"]))
        message.pop("reply_markup", None)
        return message

    def _answerCallbackQuery(self, given):  # noqa: N802
        self.toasts.append(given.get("text"))
        return True

    def _refusal(self, given):
        text = given.get("text", "")
        if given["chat_id"] not in (str(OWNER), str(GROUP)):
            return error(400, "Bad Request: chat not found")
        if not text.strip():
            return error(400, "Bad Request: message text is empty")
        if len(text.encode("utf-16-le")) > 2 * 4096:
            return error(400, "Bad Request: message is too long")
        if given.get("parse_mode") and text.count("*") % 2:
            return error(400, "Bad Request: can't parse entities: Can't find end of the entity")
        return None

    @contextmanager
    def serving(self):
        api = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *arguments):
                pass

            def do_POST(self):
                given = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
                if (answer := api.answer(self.path, given)) is not ANSWER_LOST:
                    with suppress(OSError):
                        self.send_response(answer[0])
                        self.send_header("content-length", str(len(body := answer[1].encode())))
                        self.end_headers()
                        self.wfile.write(body)

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield self
            finally:
                server.shutdown()
                with self._news:
                    self._polls += 1
                    self._news.notify_all()
