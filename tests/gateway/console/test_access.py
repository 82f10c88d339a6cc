import pytest

from tests.support.console import Page

pytestmark = pytest.mark.anyio


async def test_the_link_signs_one_browser_in_once(signed_out):
    link = signed_out.access.sign_in_url
    assert (await signed_out.open(link[:-1] + "é")).status == 401
    assert (await signed_out.head(link)).status_code == 401
    answer = await signed_out.get(link, follow_redirects=False)
    attributes = set(answer.headers["set-cookie"].split("; ")[1:])
    assert attributes == {"HttpOnly", "SameSite=strict", f"Path={signed_out.access.root}/"}
    again = await signed_out.open(link)
    assert (again.status, again.url.query) == (200, b"")
    signed_out.cookies.clear()
    assert "not signed in" in (await signed_out.open(link)).text


async def test_only_the_unused_link_may_come_from_elsewhere(signed_out):
    link, elsewhere = signed_out.access.sign_in_url, {"Sec-Fetch-Site": "cross-site"}
    assert (await signed_out.open(link[:-1] + "é", headers=elsewhere)).status == 403
    assert (await signed_out.open(link, headers={"Host": "elsewhere.example:7000"})).status == 403
    assert "set-cookie" in (await signed_out.get(link, headers=elsewhere)).headers
    assert (await signed_out.open(link, headers=elsewhere)).status == 403


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Cookie": ""}, 401),
        ({"Cookie": "solar=guessed"}, 401),
        ({"Host": "elsewhere.example:7000"}, 403),
        ({"Host": "127.0.0.1:7001"}, 403),
        ({"Origin": "http://127.0.0.1:7001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_without_the_cookie_or_from_elsewhere_nothing_is_read_or_changed(console, gateway, headers, status):
    task = await gateway.create(title="zzsecret", queue=True)
    task_id, own = task["task_id"], {"Origin": console.access.origin}
    review, shown = await console.open(f"approvals/{task_id}"), await console.open(f"tasks/{task_id}")
    paths = ("", "approvals", f"approvals/{task_id}", "tasks", f"tasks/{task_id}", "spend", "audit", "nothing")
    paths += ("overview", "new", "trust", *(f"tasks/{task_id}/{page}" for page in ("review", "file", "runs/1/output")))
    for path in (*paths, f"{console.access.origin}/"):
        answer = await console.get(path, headers=headers)
        assert answer.status_code == status
        assert not [word for word in ("zzsecret", console.access.root) if word in f"{answer.text}{answer.headers}"]
    for page, form in ((review, "approve"), (review, "deny"), (shown, "cancel"), (shown, "archive")):
        assert (await console.submit(page, form, own | headers)).status == status
    assert (await gateway.view(task))["row_version"] == task["row_version"]


async def test_a_change_needs_a_post_that_names_its_origin_and_is_of_a_forms_size(console, gateway):
    task = await gateway.create(queue=True)
    review = await console.open(f"approvals/{task['task_id']}")
    action, fields = review.forms["approve"]
    assert (await console.submit(review, "approve", {})).status == 403
    assert (await console.submit(review, "approve", padding="x" * 2**20)).status == 413
    assert (await console.open(console.access.origin + action, params=fields)).status == 404
    assert (await gateway.view(task))["awaiting_approval"]


async def test_a_read_only_console_shows_everything_and_changes_nothing(console, gateway):
    task = await gateway.create(queue=True, instructions="zzscript")
    path = f"approvals/{task['task_id']}"
    review = await console.open(path)
    console.access.can_act = False
    assert "This console is read-only" in (await console.submit(review, "approve")).text
    for page in (await console.open(path), await console.open(f"tasks/{task['task_id']}")):
        assert ("zzscript" in page.text, page.forms) == (True, {})
    assert (await gateway.view(task))["awaiting_approval"]


async def test_every_answer_forbids_framing_and_what_is_not_the_consoles_own(console):
    origin = console.access.origin
    for path in ("", "nothing", f"{origin}/static/live.js", f"{origin}/"):
        page = Page(await console.get(path))
        policy = page.headers["content-security-policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        assert (page.headers["x-content-type-options"], page.headers["cache-control"]) == ("nosniff", "no-store")
