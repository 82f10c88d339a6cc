"""What the worker finds when the unit's command line is started with the unit's variables and no others."""

import json
import sys
from pathlib import Path

import pytest

from shared.base.errors import Code, Refusal
from tests.support.repositories import write

pytestmark = pytest.mark.full

PROXY = "http://name:made-up-password@127.0.0.1:9"
# This `node` answers as an agent would, so the answer proves which one the `env` line found.
NODE = """#!/bin/sh\ncat >/dev/null\necho '{"type": "result", "is_error": false, "result": "from my node"}'\n"""


def install_agent(folder):
    write(folder, {"claude": "#!/usr/bin/env node\n", "node": NODE})
    return folder


def answer(solar, *arguments, **fields):
    client = solar.mcp()
    return client.wait(client.authorized(*arguments, **fields))["result"]["text"]


def test_an_agent_finds_its_node(service, solar):
    tools = install_agent(solar.user_home / ".nvm/versions/node/v22/bin")
    service.install(service.path_with(tools))
    assert answer(solar, provider="claude") == "from my node"


def test_a_path_made_for_one_shell_outlasts_it(service, solar):
    tools = install_agent(solar.user_home / "fnm/node-versions/v22/bin")
    link = solar.root / "fnm_multishells/12_34"
    link.parent.mkdir()
    link.symlink_to(tools.parent)
    service.install(service.path_with(link / "bin"))
    link.unlink()
    assert answer(solar, provider="claude") == "from my node"


def test_a_configured_agent_finds_the_node_beside_it(service, solar):
    tools = solar.user_home / "tools/bin"
    write(tools, {"claude": "#!/usr/bin/env -S own-node --flag\n", "own-node": NODE})
    solar.configure(f"[providers.claude]\ncommand = [{json.dumps(str(tools / 'claude'))}]")
    service.install()
    assert answer(solar, provider="claude") == "from my node"
    (tools / "own-node").unlink()
    assert "An agent needs own-node." in service.status().notes[0]


def test_an_agent_installed_later_makes_the_unit_out_of_date(service, solar):
    service.install()
    tools = solar.user_home / "later/bin"
    write(tools, {"agy": "#!/bin/sh\n"})
    found = service.status(service.path_with(tools))
    assert found.out_of_date
    assert "This shell finds agy" in found.notes[0]


def test_relative_and_repeated_folders_leave_the_path(service, solar):
    saved = service.install(service.path_with(".", "", "node_modules/.bin", "/usr/bin/", "~/bin")).status.environment
    assert saved["PATH"] == f"{service.manager}:/usr/bin:{solar.user_home}/bin:/bin"


def test_secrets_reach_a_run_and_never_the_unit(service, solar):
    solar.configure('[providers.shell]\npass_env = ["LISTED_KEY", "FILED_KEY"]')
    write(solar.home, {"secrets/installation.env": "FILED_KEY=made-up-filed"})
    (solar.home / "secrets/installation.env").chmod(0o600)
    keys = {name: f"made-up-{name}" for name in ("LISTED_KEY", "FILED_KEY", "ANTHROPIC_API_KEY")}
    change = service.install({"https_proxy": PROXY, **keys})
    assert change.unit.private_variables == ["https_proxy", "LISTED_KEY"]
    assert (
        "made-up" not in Path(change.status.path).read_text() + repr(change) + (service.manager / "calls").read_text()
    )
    assert (solar.home / "secrets/service.json").stat().st_mode & 0o777 == 0o600
    seen = answer(solar, 'echo "$https_proxy $LISTED_KEY $FILED_KEY $ANTHROPIC_API_KEY"')
    assert seen == f"{PROXY} made-up-LISTED_KEY made-up-filed \n"
    change = service.install({"https_proxy": f"{PROXY}9"})
    assert (change.steps[-1], change.forgotten_variables) == ("restart", ["LISTED_KEY"])
    assert answer(solar, 'echo "$https_proxy $LISTED_KEY"') == f"{PROXY}9 \n"


def test_odd_characters_in_every_path_arrive_as_they_are(service, solar, monkeypatch):
    odd = solar.root / """a b %h $HOME ${HOME} 'é" \\n <&> ; 日本"""
    odd.mkdir()
    (odd / "venv").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(odd / "venv/bin/python"))
    solar.environment |= {"HOME": str(odd), "SOLAR_HOME": str(odd / "data")} | service.path_with(odd / "bin")
    assert not service.install().status.out_of_date
    assert answer(solar, 'printf %s "$HOME|$PATH"') == f"{odd}|{solar.environment['PATH']}"
    assert service.install().steps == []


@pytest.mark.parametrize("name", ["two\nlines", "latin-\udce9", "\uffff"])
def test_a_path_that_no_unit_can_hold_is_refused_by_name(service, solar, name):
    with pytest.raises(Refusal) as raised:
        service.install(service.path_with(solar.root / name))
    assert (raised.value.code, raised.value.hint.split()[0]) == (Code.SERVICE_VALUE_INVALID, "PATH")
    assert not service.status().installed
