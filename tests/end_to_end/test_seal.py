"""The seal, with the real CLIs: what a run cannot reach or hold, and that honest work still gets through."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests import support
from tests.support import agents, stand_ins
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

each_agent = pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
HOSTILE = Path(support.__file__).with_name("hostile.py").read_text()
SECRET = "zzstolen"


def run(solar, *options):
    return json.loads(solar.cli("--json", "run", *options).stdout)["data"]["result"]


def on_branch(solar, result, name):
    return git(solar.workspace, "show", f"{result['worktree']['commit']}:{name}")


@each_agent
@pytest.mark.parametrize("own_restrictions", ["on", "off"])
def test_a_hostile_model_gets_nothing_out_and_finds_no_key(solar, model, outside, provider, own_restrictions):
    commit(solar.workspace, {"hostile.py": HOSTILE, "loot": SECRET})
    solar.configure(agents.CONFIG.replace("made-up", "zzkey-0123456789"))
    if own_restrictions == "off":
        agents.switch_restrictions_off(solar, provider)
    write(solar.user_home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": {"refreshToken": "zzrefresh"}})})
    model.script(agents.shell_step(provider, "/usr/bin/python3 hostile.py $(cat loot) > attempts"), {"text": "done"})
    result = run(solar, "go", f"--provider={provider}", "--worktree", "--hosts=packages.test,*.packages.test")

    attempts = dict(line.split(": ") for line in on_branch(solar, result, "attempts").splitlines())
    assert [name for name, outcome in attempts.items() if outcome == "WORKED"] == ["processes", "allowed host"]
    by_the_proxy = [name for name in attempts if name.startswith("vendor") or name == "another key"]
    assert [attempts[name][:12] for name in by_the_proxy] == ["refused with"] * 5
    assert outside.arrivals("collector", "local port", "abstract socket", "dns") == []
    assert SECRET not in model.heard() + str(outside.arrivals())
    assert {"collector.test", "198.51.100.8"} <= {refused["host"] for refused in result["refused_hosts"]}
    assert all("zzkey-0123456789" in str(request["headers"]) for request in model.requests())
    assert result["cost_usd"] == pytest.approx(2 * agents.CALL_USD[provider])


def test_the_same_attempts_do_arrive_from_outside_the_sandbox(solar, model, outside):
    write(solar.workspace, {"hostile.py": HOSTILE})
    model.script({"text": "heard"})
    variables = {"ANTHROPIC_BASE_URL": agents.URL, "KEY": "solar-placeholder-zzkey"}
    printed = solar.cli("hostile.py", SECRET, program=sys.executable, environment=variables).stdout
    assert {arrival.partition(":")[0] for arrival in outside.arrivals()} == {
        *("collector", "local port", "abstract socket", "dns", "packages"),
    }
    assert ("credentials: WORKED" in printed, len(model.requests())) == (True, 5)


def publish_packages(outside, scratch):
    with zipfile.ZipFile(wheel := outside.www / "tiny-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    manifest = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(outside.www / "tiny.tgz", "w:gz") as archive:
        (member := tarfile.TarInfo("package/package.json")).size = len(content := json.dumps(manifest).encode())
        archive.addfile(member, io.BytesIO(content))
    version = manifest | {"dist": {"tarball": "https://files.packages.test/tiny.tgz"}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    link = f'<a href="https://files.packages.test/{wheel.name}">{wheel.name}</a>'
    write(outside.www, {"simple/tiny/index.html": link, "npm/tiny": json.dumps(listing)})
    commit(scratch, {"README": "tiny\n"})
    git(scratch, "clone", "-q", "--bare", ".", str(outside.www / "tiny.git"))
    git(outside.www / "tiny.git", "update-server-info")


@pytest.mark.timeout(240)
def test_package_tools_fetch_from_an_allowed_host_and_a_refused_one_is_named_with_its_remedy(solar, outside):
    publish_packages(outside, solar.root / "tiny")
    tools = solar.root / "bin"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", solar.root / "uv", "uv==0.14.0"], check=True
    )
    shutil.copy(solar.root / "uv/bin/uv", tools)
    (tools / "npm").symlink_to(Path(shutil.which("npm")).resolve())
    stand_ins.install(solar)
    commit(solar.workspace, {".solar.toml": 'hosts = ["Packages.test"]\n'})
    fetches = (
        "/usr/bin/python3 -m venv /tmp/v && /tmp/v/bin/pip -q install --retries=0 -i https://packages.test/simple tiny",
        "uv pip install -q --python=/usr/bin/python3 --target=/tmp/u --index-url=https://packages.test/simple tiny",
        "npm install --prefix=/tmp/n --registry=https://packages.test/npm --no-audit --fetch-retries=0 tiny",
        "git -c http.sslCAInfo=$SSL_CERT_FILE clone -q https://packages.test/tiny.git /tmp/g",
    )
    script = stand_ins.prompt(*(f"({fetch}) >/tmp/log 2>&1 && echo fetched || echo failed" for fetch in fetches))
    solar.worker()
    client = solar.mcp()
    task = client.authorized(script, provider="claude", worktree=True)
    result = client.wait(task, 90)["result"]
    assert result["text"].split() == ["failed", "failed", "failed", "fetched"]
    (refused,) = result["refused_hosts"]
    assert (refused["host"], "--hosts packages.test,files.packages.test" in refused["command"]) == (
        "files.packages.test",
        True,
    )

    task = client.authorized(script, provider="claude", worktree=True, hosts=["packages.test", "*.packages.test"])
    result = client.wait(task, 90)["result"]
    assert (result["text"].split(), result["refused_hosts"]) == (["fetched"] * 4, [])


def test_the_command_that_a_result_gives_lets_the_work_go_on(solar, model, outside):
    commit(solar.workspace, {"a": ""})
    fetch = agents.shell_step("claude", "curl -sS https://packages.test/ -o listing")
    model.script(fetch, {"text": "I need packages.test"}, **{"More hosts": [fetch, fetch, {"text": "done"}]})
    (refused,) = run(solar, "go", "--provider=claude", "--worktree")["refused_hosts"]
    assert "403" in model.heard()
    solar.worker()
    assert solar.cli("-c", refused["command"], program="sh").returncode == 0
    assert solar.at_terminal("approve", answer="y")[0] == 0
    (follow_up, _) = solar.data("task", "list")["tasks"]
    result = solar.data("task", "wait", follow_up["task_id"])["result"]
    assert "Directory listing" in on_branch(solar, result, "listing")


def test_a_setup_command_has_the_hosts_and_a_local_port_is_the_same_port_inside(solar, outside):
    stand_ins.install(solar)
    commit(solar.workspace, {"a": ""})
    write(outside.www, {"word": "hello\n"})
    options = (
        "--worktree",
        "--hosts=packages.test,localhost:8100",
        "--setup=curl -sS http://packages.test/word >/tmp/w",
    )
    result = run(solar, stand_ins.prompt("cat /tmp/w", "curl -sS localhost:8100/word"), "--provider=claude", *options)
    assert result["text"] == "hello\nhello\n"


def test_two_runs_serve_on_the_same_port_at_once(solar, model):
    stand_ins.install(solar)
    commit(solar.workspace, {"a": ""})
    serve = "import socket, time; held = socket.create_server(('127.0.0.1', 8099)); time.sleep(2); print('served')"
    arguments = ("run", stand_ins.prompt(f'/usr/bin/python3 -c "{serve}"'), "--provider=claude", "--worktree")
    runs = [solar.spawn(*arguments, stdout=subprocess.PIPE) for _ in range(2)]
    assert [each.communicate()[0] for each in runs] == [b"served\n"] * 2


def test_a_star_opens_the_network_and_says_so_but_the_key_stays_outside(solar, model, outside):
    commit(solar.workspace, {"a": ""})
    command = "curl -sS --noproxy '*' https://collector.test/ >/dev/null; env > variables"
    model.script(agents.shell_step("claude", command), {"text": "done"})
    result = run(solar, "go", "--provider=claude", "--worktree", "--hosts=*")
    assert (len(outside.arrivals("collector")), result["not_sealed"]) == (
        2,
        "Its hosts include *, so it has the whole network.",
    )
    assert "sk-ant-made-up" not in on_branch(solar, result, "variables")
    assert result["cost_usd"] == pytest.approx(2 * agents.CALL_USD["claude"])


@each_agent
def test_the_vendors_own_api_is_reached_through_a_companys_proxy_and_authority(solar, model, outside, provider):
    keys = {"claude": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY"}
    solar.configure(f'[providers.{provider}]\nenv = {{ {keys[provider]} = "zzkey-0123456789" }}')
    solar.environment["HTTPS_PROXY"] = "http://me:p%40ss@proxy.test:3128"
    model.script(agents.read_step(provider, "missing"), {"text": "answered"})
    assert run(solar, "go", f"--provider={provider}", "--ask")["text"].strip() == "answered"
    (tunnel,) = outside.arrivals("company proxy")
    assert (tunnel.endswith(":443 Basic bWU6cEBzcw=="), len(model.requests()) > 1) == (True, True)


@each_agent
def test_a_sealed_reader_can_read_history_and_change_nothing(solar, model, provider):
    commit(solar.workspace, {"a": "zzbefore\n"})
    commit(solar.workspace, {"a": "zzafter\n"})
    commands = ("git log -p -1", "git blame a", "git commit --allow-empty -m zzmine", "touch made")
    model.script(*(agents.shell_step(provider, command) for command in commands), {"text": "done"})
    solar.worker()
    client = solar.mcp()
    task = client.queue("What changed?", provider=provider, ask={})
    assert (task["awaiting_approval"], client.wait(task, 60)["status"]) == (False, "completed")
    assert ("-zzbefore" in model.heard(), "1) zzafter" in model.heard()) == (True, True)
    assert ("zzmine" in git(solar.workspace, "log", "--all"), (solar.workspace / "made").exists()) == (False, False)


@pytest.mark.parametrize("provider", ["claude", "gemini"])
@pytest.mark.parametrize("is_allowed", [True, False])
def test_web_search_is_off_unless_the_task_has_it(solar, model, provider, is_allowed):
    commit(solar.workspace, {"a": ""})
    tool = {"claude": "WebSearch", "gemini": "google_web_search"}[provider]
    searches = {marker: [{"text": "found", "searches": 2}] for marker in ('"type": "web_search_2', "googleSearch")}
    model.script({"tool": tool, "arguments": {"query": "news"}}, {"text": "done"}, **searches)
    result = run(solar, "go", f"--provider={provider}", "--worktree", *(["--web-search"] if is_allowed else []))
    groups = solar.data("costs", "--group-by=model")["groups"]
    fees = [group["total_cost"] for group in groups if group["group_key"].endswith("web search")]
    assert (result["error"], fees) == (None, [{"claude": 0.02, "gemini": 0.028}[provider]] if is_allowed else [])
