import json
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gateway.setup.clients import registration
from gateway.setup.clients.known import CLIENTS
from gateway.setup.clients.settings_file import SettingsFile
from gateway.setup.clients.syntax import Uneditable
from shared.installation.home import Home
from tests.support.installation import SOLAR
from tests.support.raw_client import MODERN, RawClient
from tests.support.repositories import write

SECRET = "made-up-secret"
SERVERS = json.dumps({"theme": "dark", "mcpServers": {"other": {"env": {"KEY": SECRET}}}}, indent=4)
CODEX = f'# Mine\nmodel = "x"  # fast\nunknown = [ 1,2 ]\n\n[mcp_servers.other]\nenv = {{ KEY = "{SECRET}" }}\n# End\n'
DESKTOP = "Library/Application Support" if sys.platform == "darwin" else ".config"
SETTINGS = {
    ".claude.json": SERVERS,
    f"{DESKTOP}/Claude/claude_desktop_config.json": '{"mcpServers": {}}',
    ".codex/config.toml": CODEX,
    ".cursor/mcp.json": SERVERS,
    ".gemini/settings.json": '// Mine\n{\n\t"ui": {} /* too */\n}\n',
}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def actions(solar, *arguments):
    return {change["client"]: change["action"] for change in solar.data("mcp", *arguments)["clients"]}


@pytest.fixture
def user(solar, monkeypatch):
    """This process, as the installation's user."""
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(solar.user_home))
    return Home(solar.home)


def test_install_is_repeatable_and_uninstall_gives_every_byte_back(solar):
    write(solar.user_home, SETTINGS)
    dry = solar.cli("mcp", "install", "--dry-run").stdout
    assert (dry.count("Would add Solar"), SECRET in dry, '+command = "' in dry) == (5, False, True)
    assert (contents(solar.user_home), solar.home.exists()) == (SETTINGS, False)

    assert actions(solar, "install") == dict.fromkeys(CLIENTS, "added")
    installed = contents(solar.user_home)
    assert {name: installed[f"{name}.bak.solar-mcp"] for name in SETTINGS} == SETTINGS
    assert installed[".codex/config.toml"].startswith(CODEX)
    assert actions(solar, "install") == dict.fromkeys(CLIENTS, "unchanged")
    assert contents(solar.user_home) == installed

    assert SECRET not in solar.cli("--json", "mcp", "uninstall", "--dry-run").stdout
    assert actions(solar, "uninstall") == dict.fromkeys(CLIENTS, "removed")
    assert contents(solar.user_home).items() >= SETTINGS.items()


def test_the_printed_entry_starts_this_solar_with_no_environment_beside_a_projects_own_packages(solar):
    write(solar.workspace, {f"{name}/__init__.py": "raise SystemExit('wrong')" for name in ("gateway", "shared")})
    printed = solar.cli("mcp", "print", "--clients", "codex", environment={"SOLAR_WORKSPACE": "/"}).stdout
    entry = tomllib.loads(printed)["mcp_servers"]["solar"]
    assert entry["env"] == {"SOLAR_HOME": str(solar.home)}
    solar.environment = entry["env"] | {"PYTHONPATH": "."}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    client = RawClient(solar.spawn(*entry["args"], program=entry["command"], **pipes), MODERN, forms=False)
    client.queue()
    assert solar.sql("SELECT workspace FROM tasks") == [(str(solar.workspace),)]


@pytest.mark.full
def test_a_workspace_is_pinned_only_when_given_and_bad_usage_writes_nothing(solar):
    for bad in (("--clients", "codex,vim"), ("--clients", ","), ("--clients", "codex", "--workspace", "/no/such")):
        assert solar.cli("mcp", "install", *bad).returncode == 2
    assert contents(solar.user_home) == {}
    moved = {"CODEX_HOME": str(solar.root / "codex")}
    for given, pinned in ((("--workspace", "."), str(solar.workspace)), ((), None)):
        assert solar.cli("mcp", "install", "--clients", "Codex", *given, environment=moved).returncode == 0
        entry = tomllib.loads((solar.root / "codex/config.toml").read_text())["mcp_servers"]["solar"]
        assert entry["env"].get("SOLAR_WORKSPACE") == pinned


def test_a_file_that_does_not_parse_is_untouched_and_the_entry_is_offered_to_paste(solar):
    write(solar.user_home, {".claude.json": (broken := f'{{"key": "{SECRET}",}}'), ".codex/config.toml": ""})
    done = solar.cli("mcp", "install")
    assert (done.returncode, (solar.user_home / ".claude.json").read_text()) == (1, broken)
    assert ("a comma too many" in done.stdout, "codex: Added" in done.stdout, SECRET in done.stdout) == (1, 1, 0)
    snippet, _ = json.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{"))
    assert snippet["mcpServers"]["solar"]["command"] == sys.executable
    envelope = json.loads(solar.cli("--json", "mcp", "install").stdout)
    assert (envelope["error"]["code"], envelope["data"]["clients"][0]["action"]) == ("registration_failed", "failed")


def test_a_rewritten_entry_is_repaired_with_the_users_additions_kept_and_hidden(solar, user):
    old = f'[mcp_servers.solar]\ncommand = "/old"\ntool_timeout_sec = 9\n\n[mcp_servers.solar.env]\nKEY = "{SECRET}"\n'
    write(solar.user_home, {".codex/config.toml": old + CODEX[CODEX.index("\n[") :]})
    change = registration.install(CLIENTS["codex"], user, None, dry_run=False)
    assert (change.action, '-command = "/old"' in change.diff, SECRET in change.diff) == ("updated", True, False)
    assert (solar.user_home / ".codex/config.toml").read_text().count("[mcp_servers.solar]") == 1
    entry = registration.installed(CLIENTS["codex"])
    assert (entry["tool_timeout_sec"], entry["env"]) == (9, {"KEY": SECRET, "SOLAR_HOME": str(solar.home)})


@pytest.mark.parametrize("name", ["codex", "gemini"])
@pytest.mark.parametrize(("content", "mode"), [(b"", 0o600), (b"\xef\xbb\xbf", 0o664)])
def test_an_empty_file_behind_a_link_keeps_its_link_and_mode(solar, user, name, content, mode):
    client, real = CLIENTS[name], solar.root / "dotfiles" / "settings"
    real.parent.mkdir()
    real.write_bytes(content)
    real.chmod(mode)
    (link := client.locate()).parent.mkdir()
    link.symlink_to(real)
    change = registration.install(client, user, None, dry_run=False)
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode), [*real.parent.iterdir()]) == (True, mode, [real])
    assert (registration.installed(client)["command"], Path(change.backup).stat().st_mode & 0o77) == (sys.executable, 0)
    registration.uninstall(client, user, dry_run=False)
    assert (link.is_symlink(), real.read_bytes()) == (True, content)


@pytest.mark.parametrize("name", CLIENTS)
def test_a_file_that_install_made_is_private_and_goes_with_the_entry(solar, user, name):
    registration.install(CLIENTS[name], user, None, dry_run=False)
    assert stat.S_IMODE(CLIENTS[name].locate().stat().st_mode) == 0o600
    registration.uninstall(CLIENTS[name], user, dry_run=False)
    assert contents(solar.user_home) == {}


@pytest.mark.parametrize(
    ("content", "mode", "workspace", "cause"),
    [
        (b"{}", 0o400, None, "read-only"),
        ("{}".encode("utf-16"), 0o600, None, "UTF-8"),
        (b"{}", 0o600, "/work/$HOME", "for a $"),
        (b'{"mcpServers": {"solar": {"httpUrl": "http://127.0.0.1"}}}', 0o600, None, "Another server"),
        (b'{"mcpServers": {"solar": {"command": "npx", "args": ["solar-panels"]}}}', 0o600, None, "Another server"),
    ],
)
def test_what_cannot_be_registered_safely_is_left_alone(user, content, mode, workspace, cause):
    (path := CLIENTS["gemini"].locate()).parent.mkdir()
    path.write_bytes(content)
    path.chmod(mode)
    assert cause in registration.install(CLIENTS["gemini"], user, workspace, dry_run=False).problem
    registration.uninstall(CLIENTS["gemini"], user, dry_run=False)
    assert (path.read_bytes(), [*path.parent.iterdir()]) == (content, [path])


def test_what_a_client_writes_meanwhile_is_not_overwritten(tmp_path):
    (path := tmp_path / "settings.json").write_text("{}")
    file = SettingsFile(path)
    path.write_text('{"newer": 1}')
    with pytest.raises(Uneditable, match="meanwhile"):
        file.replace("ours")
    assert path.read_text() == '{"newer": 1}'


def test_a_running_task_cannot_change_a_registration(solar):
    done = solar.cli("run", f"SOLAR_HOME={solar.home} {SOLAR} mcp install --clients codex", "--provider", "shell")
    assert ("nested_caller" in done.stdout + done.stderr, contents(solar.user_home)) == (True, {})
