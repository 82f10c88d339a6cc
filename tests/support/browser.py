"""Headless Chromium, driven over its DevTools pipe, which needs no driver and works inside a network namespace."""

import itertools
import json
import shutil
import subprocess

from tests.support.installation import eventually

_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40}


class Browser:
    def __init__(self, solar):
        # Chromium reads descriptor 3 and writes 4. It keeps a socket in TMPDIR, whose path must be short.
        command = ("-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", shutil.which("chromium"), *_FLAGS)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
        profile = f"--user-data-dir={solar.root / 'browser'}"
        self._process = solar.spawn(*command, profile, program="sh", environment={"TMPDIR": "/tmp"}, **pipes)
        self._ids, self._unread, self._session = itertools.count(1), b"", {}
        # What the page threw, and what the browser refused it.
        self.complaints = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != message["id"]:
            if reply.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.complaints.append(reply["params"])
        return reply.get("result", {})

    def _receive(self):
        while b"\0" not in self._unread:
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def value(self, expression):
        """None if it throws, or if the page is being replaced."""
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        return reply.get("result", {}).get("value")

    def until(self, expression):
        return eventually(lambda: self.value(expression))

    def text(self, selector="main"):
        return self.value(f"document.querySelector({selector!r})?.innerText") or ""

    def sees(self, words, selector="main"):
        return eventually(lambda: words in self.text(selector))

    def open(self, url):
        self.value("window.isLeft = true")
        self.send("Page.navigate", url=url)
        self.until("!window.isLeft && document.readyState == 'complete'")

    def resize(self, width, height=800):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def be_a_phone(self):
        self.send("Emulation.setDeviceMetricsOverride", width=390, height=800, deviceScaleFactor=1, mobile=True)
        self.send("Emulation.setTouchEmulationEnabled", enabled=True)

    def _middle_of(self, selector):
        return self.until(f"""(() => {{
            const element = document.querySelector({selector!r});
            element.scrollIntoView({{block: "center"}});
            const box = element.getClientRects()[0];
            return document.readyState == "complete" && [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")

    def tap(self, selector):
        x, y = self._middle_of(selector)
        self.send("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def click(self, selector):
        x, y = self._middle_of(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, key):
        typed = {"text": "\r"} if key == "Enter" else {}
        self.send("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=_KEY_CODES[key], **typed)
        self.send("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=_KEY_CODES[key])

    def tab_to(self, selector):
        for _ in range(60):
            self.press("Tab")
            if self.value(f"document.activeElement.matches({selector!r})"):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    def type(self, text):
        self.send("Input.insertText", text=text)
