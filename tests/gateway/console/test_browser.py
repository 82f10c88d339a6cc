"""The real command, worker and Chromium."""

import itertools
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import agents
from tests.support.browser import Browser
from tests.support.console import sign_in, start_console
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import write

pytestmark = pytest.mark.full

SCRIPT = "<script>window.hacked = true</script>"


def refreshed(browser):
    """Wait for a refresh that began after now."""
    count = "performance.getEntriesByType('resource').filter(entry => entry.initiatorType == 'fetch').length"
    browser.until(f"{count} >= {browser.value(count) + 2}")


def test_a_person_signs_in_approves_by_keyboard_watches_the_output_and_sees_the_cost(solar, model):
    model.script(
        agents.shell_step("claude", f"echo '{SCRIPT}'; until [ -e one ]; do sleep 0.1; done"),
        agents.shell_step("claude", "echo zzsecond; until [ -e two ]; do sleep 0.1; done"),
        {"text": f"zzdone {SCRIPT}"},
    )
    solar.worker()
    browser, root, _ = sign_in(solar)
    solar.mcp().queue("go", title=f"zztitle {SCRIPT}", provider="claude")
    browser.sees(f"zztitle {SCRIPT}", "#items")
    browser.tab_to("#items .button")
    browser.press("Enter")
    browser.sees("each run is stopped at $25.00")
    assert model.requests() == []
    browser.tab_to("#approve")
    browser.press("Enter")

    browser.sees(SCRIPT, "#output")
    browser.value("window.isSamePage = true")
    assert "zzsecond" not in browser.text("#output")
    (solar.workspace / "one").touch()
    browser.sees("zzsecond", "#output")
    (solar.workspace / "two").touch()
    browser.sees(f"zzdone {SCRIPT}", "#result")
    cost = f"${3 * agents.CALL_USD['claude']:.3f}"
    assert (browser.text("#cost"), browser.value("[isSamePage, 'hacked' in window]")) == (cost, [True, False])

    browser.open(f"{root}spend?by=task")
    assert (f"zztitle {SCRIPT}" in browser.text("#breakdown"), cost in browser.text("#breakdown")) == (True, True)
    assert browser.complaints == []


def test_a_refresh_leaves_focus_typing_selection_and_an_open_form_alone(solar):
    client = solar.mcp()
    first = client.queue("true", title="zzfirst")
    browser, root, process = sign_in(solar)
    browser.open(f"{root}tasks")
    browser.tab_to("input")
    browser.type("half a wo")
    client.queue("true", title="zzsecond")
    browser.sees("zzsecond")
    assert browser.value("document.activeElement.value") == "half a wo"
    browser.tab_to(f"#task-{first['task_id']} a")
    client.queue("true", title="zzthird")
    browser.sees("zzthird")
    assert browser.text(":focus") == "zzfirst"

    browser.value("getSelection().selectAllChildren(document.activeElement)")
    first = client.ok("task.update", ref(first) | {"title": "zzrenamed"})
    browser.sees("paused", "#pulse")
    assert browser.value("String(getSelection())") == "zzfirst"
    browser.value("getSelection().empty()")
    browser.sees("zzrenamed")

    browser.open(f"{root}tasks/{first['task_id']}")
    browser.click("#archiving summary")
    browser.tab_to("[name=reason]")
    browser.type("not needed")
    client.ok("task.return_to_draft", ref(first))
    refreshed(browser)
    assert browser.value("document.activeElement.value") == "not needed"
    browser.press("Enter")
    browser.sees("The task has changed")

    browser.open(root)
    process.terminate()
    browser.sees("not answering", "#pulse")


def test_what_is_being_reviewed_is_never_swapped_for_something_else(solar):
    client = solar.mcp()
    task = client.queue("echo zzharmless")
    browser, root, _ = sign_in(solar)
    browser.open(f"{root}approvals/{task['task_id']}")
    client.ok("task.approve", ref(client.ok("task.update", ref(task) | {"instructions": "echo zzswapped"})))
    browser.sees("This has changed")
    assert ("zzharmless" in browser.text(), browser.value("approve.disabled")) == (True, True)


def test_output_is_followed_until_the_reader_scrolls_back(solar):
    solar.worker()
    script = "for n in 1 2; do seq ${n}000 ${n}200; until [ -e $n ]; do sleep 0.05; done; done; echo zzlast; sleep 60"
    task = solar.mcp().authorized(script)
    browser, root, _ = sign_in(solar)
    browser.open(f"{root}tasks/{task['task_id']}")
    browser.sees("1200", "#output")
    (solar.workspace / "1").touch()
    browser.sees("2200", "#output")
    box = "document.querySelector('.follow')"
    assert browser.value(f"{box}.scrollHeight - {box}.scrollTop - {box}.clientHeight") < 2
    browser.value(f"{box}.scrollTop = 100")
    (solar.workspace / "2").touch()
    browser.sees("zzlast", "#output")
    assert browser.value(f"{box}.scrollTop") == 100


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(solar):
    client = solar.mcp()
    task = client.queue("w" * 500, title="W" * 200)
    client.ok("record_call", {"provider": "openai", "model": "gpt-4o", "input_tokens": 10**7, "tags": {"k": "v" * 200}})
    browser, root, _ = sign_in(solar)
    browser.resize(360)
    task_id = task["task_id"]
    paths = ("", "overview", "new", "approvals", f"approvals/{task_id}", "tasks", f"tasks/{task_id}", "spend?by=tag")
    for path in (*paths, "trust", "audit"):
        browser.open(root + path)
        too_wide = "[...document.querySelectorAll('html, .card')].filter(box => box.scrollWidth > box.clientWidth)"
        assert (path, browser.value(f"{too_wide}.length")) == (path, 0)
    colours = []
    for scheme in ("light", "dark"):
        browser.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        colours.append(browser.value("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"))
    assert colours[0] > 200 > 50 > colours[1]
    assert browser.complaints == []


def test_a_form_that_asks_to_confirm_is_on_the_screen_whatever_the_title(solar):
    client = solar.mcp()
    tasks = [client.queue("true", title=title) for title in ("t", "long word " * 8)]
    browser, root, _ = sign_in(solar)
    for task, width, form in itertools.product(tasks, (390, 700, 1100), ("#cancelling", "#archiving")):
        browser.resize(width)
        browser.open(f"{root}tasks/{task['task_id']}")
        browser.click(f"{form} summary")
        box = browser.value(f"document.querySelector('{form}[open] form').getBoundingClientRect().toJSON()")
        assert 0 <= box["left"] < box["right"] <= width
    assert "deleted, with the ignored files" in browser.text("#archiving")


def test_back_puts_the_word_of_the_results_into_the_search_box(solar):
    browser, root, _ = sign_in(solar)
    browser.open(f"{root}tasks?query=first")
    browser.tab_to("[name=query]")
    browser.type("second")
    browser.press("Enter")
    browser.until("location.search.includes('second') && document.readyState == 'complete'")
    browser.value("history.back()")
    browser.until("location.search == '?query=first' && document.readyState == 'complete'")
    refreshed(browser)
    assert browser.value("document.querySelector('[name=query]').value") == "first"


def test_the_file_that_the_desktop_is_given_signs_the_browser_in(solar):
    write(solar.root, {"desktop/xdg-open": "#!/bin/sh", "desktop/open": "#!/bin/sh"})
    solar.environment |= {"DISPLAY": ":9", "PATH": f"{solar.root}/desktop:/usr/bin:/bin"}
    start_console(solar, may_open=True)
    del solar.environment["DISPLAY"]
    browser = Browser(solar)
    (page,) = eventually(lambda: list(solar.root.glob("tmp/solar-console-*/*")))
    browser.open(page.as_uri())
    browser.sees("Nothing needs you")


def test_a_task_whose_worker_was_killed_says_so_even_once_it_is_cancelled(solar):
    worker = solar.worker()
    task = solar.mcp().authorized("echo zzbegun; sleep 60")
    browser, root, _ = sign_in(solar)
    browser.open(f"{root}tasks/{task['task_id']}")
    browser.sees("zzbegun", "#output")
    assert "running" in browser.text("h1")
    worker.kill()
    browser.sees("No worker is running this task")
    browser.click("#cancelling summary")
    browser.click("#cancelling button")
    browser.sees("Cancel requested", "#history")
    assert browser.text("h1 .state") == "no worker"
    solar.worker()
    browser.until("!document.getElementById('abandoned')")


@pytest.fixture
def neighbour():
    """Another server on this machine, as a project's own might be. It notes the headers that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>neighbour")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_page_on_another_port_gets_no_cookie_and_can_neither_read_nor_approve(solar, neighbour):
    client = solar.mcp()
    task = client.queue("true")
    browser, root, _ = sign_in(solar)
    review = f"{root}approvals/{task['task_id']}"
    browser.open(review)
    form = browser.value("document.querySelector('form').outerHTML").replace('action="', f'action="{root}../..')
    browser.value(f"location = 'http://127.0.0.1:{neighbour.server_port}/'")
    browser.sees("neighbour", "body")
    assert not [heard for heard in neighbour.heard if "Cookie" in heard or root in heard]

    assert browser.value(f"fetch({review!r}, {{credentials: 'include'}}).then(() => 'read', () => 'no')") == "no"
    browser.value(f"document.body.innerHTML = {form!r}")
    browser.click("#approve")
    browser.sees("came from another site")
    assert client.ok("task.get", {"task_id": task["task_id"]})["awaiting_approval"]
