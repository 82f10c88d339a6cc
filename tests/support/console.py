"""The console as a person meets it: its pages, and the command that serves them."""

import os
import pty
import subprocess
from html.parser import HTMLParser

import httpx

from tests.support.browser import Browser


class Page(HTMLParser):
    """What a browser would make of an answer."""

    def __init__(self, response):
        super().__init__()
        self.status, self.url, self.headers = response.status_code, response.url, response.headers
        self.elements, self.forms, self._pieces = [], {}, []
        self.feed(response.text)
        self.exact_text = "".join(self._pieces)
        self.text = " ".join(self.exact_text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, attributes := dict(attributes)))
        if tag == "form":
            self._fields = {}
        if tag == "input" and attributes.get("type") != "checkbox":
            self._fields[attributes["name"]] = attributes.get("value", "")
        if action := attributes.get("action") or attributes.get("formaction"):
            self.forms[action.partition("?")[0].rpartition("/")[2]] = action, self._fields

    def handle_data(self, data):
        self._pieces.append(data)

    def links(self, **having):
        found = (attributes for tag, attributes in self.elements if tag == "a" and having.items() <= attributes.items())
        return [str(self.url.join(attributes["href"])) for attributes in found]


class Visitor(httpx.AsyncClient):
    def __init__(self, app, access):
        transport = httpx.ASGITransport(app)
        super().__init__(transport=transport, base_url=access.origin + access.root, follow_redirects=True)
        self.access = access

    async def open(self, path, **options):
        return Page(await self.get(path, **options))

    async def submit(self, page, form, headers=None, **typed):
        action, fields = page.forms[form]
        headers = {"Origin": self.access.origin} if headers is None else headers
        return Page(await self.post(self.access.origin + action, data=fields | typed, headers=headers))


def start_console(solar, *arguments, terminals=("stdin", "stdout"), may_open=False):
    """Returns the process, and the first line that it printed."""
    if not may_open:
        arguments += ("--no-open",)
    ours, theirs = pty.openpty()
    screen = solar.cleanup.enter_context(os.fdopen(ours, "rb"))
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | dict.fromkeys(terminals, theirs)
    process = solar.spawn("console", *arguments, **streams)
    os.close(theirs)
    return process, (process.stdout or screen).readline().decode().strip()


def sign_in(solar):
    """Returns a browser on the first page, that page's address, and the console's process."""
    process, link = start_console(solar)
    browser = Browser(solar)
    browser.open(link)
    return browser, browser.value("location.href"), process
