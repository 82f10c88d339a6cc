"""The commands for Ubuntu are run by a real shell, with stand-ins for sudo and AppArmor's parser."""

import subprocess

import click
import pytest

from gateway.cli.doctor import doctor, show_report
from gateway.setup.doctor.checks import DoctorReport
from gateway.setup.doctor.findings import warning
from tests.support.repositories import write
from worker.doctor import remedies
from worker.sandbox import SANDBOX


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    root = tmp_path.resolve()
    programs = {"bwrap": "", "sudo": 'exec "$@"', "apparmor_parser": f'echo "$@" >> {root}/parsed'}
    write(root, {f"my bin/{name}": f"#!/bin/sh\n{script}\n" for name, script in programs.items()})
    write(root, {"switch": "1\n", "profiles/other": ""})
    monkeypatch.setenv("PATH", f"{root}/my bin:/usr/bin:/bin")
    monkeypatch.setattr(remedies, "_RESTRICTION_SWITCH", root / "switch")
    monkeypatch.setattr(remedies, "_PROFILES", root / "profiles")
    return root


def paste(shortfall, capfd):
    """Run what `doctor` prints below its table, when two of its findings have the same remedy."""
    finding = warning("sandbox", shortfall.what, shortfall.fix, shortfall.commands)
    with click.Context(doctor):
        show_report(DoctorReport("ok", [finding, finding]))
    subprocess.run(["sh", "-e"], input=capfd.readouterr().out.partition("\n\n")[2], text=True, check=True)


def test_where_bubblewrap_cannot_start_the_commands_install_and_load_its_profile(ubuntu, capfd):
    shortfall = remedies.for_no_sandbox(f"It did not start (uid map). {SANDBOX.remedy}")
    assert shortfall.what.endswith("(uid map).")
    paste(shortfall, capfd)
    profile = f'profile bwrap "{ubuntu}/my bin/bwrap" flags=(unconfined) {{\n  userns,\n}}\n'
    assert (ubuntu / "profiles/bwrap").read_text() == f"abi <abi/4.0>,\ninclude <tunables/global>\n\n{profile}"
    assert (ubuntu / "parsed").read_text() == f"--replace {ubuntu}/profiles/bwrap\n"


def test_ubuntus_own_profile_is_unloaded_and_disabled_first_and_only_once(ubuntu, capfd):
    write(ubuntu, {"profiles/bwrap-userns-restrict": ""})
    for _ in range(2):
        paste(remedies.for_no_nesting("It does not nest.", ["codex"]), capfd)
    assert (ubuntu / "profiles/disable/bwrap-userns-restrict").resolve() == ubuntu / "profiles/bwrap-userns-restrict"
    loaded = f"--replace {ubuntu}/profiles/bwrap"
    unloaded = f"--remove {ubuntu}/profiles/bwrap-userns-restrict"
    assert (ubuntu / "parsed").read_text().splitlines() == [unloaded, loaded, loaded]


def test_no_profile_is_offered_where_apparmor_is_not_in_the_way(ubuntu):
    write(ubuntu, {"switch": "0\n"})
    assert remedies.for_no_sandbox("It did not start.").commands is None
    assert "max_user_namespaces" in remedies.for_no_nesting("It does not nest.", ["codex"]).fix


@pytest.mark.parametrize("folder", ["a\nEOF\nb", 'a"b', "a*", "{a,b}"])
def test_a_path_that_would_change_the_commands_or_the_profile_is_never_put_in_them(ubuntu, monkeypatch, folder):
    write(ubuntu, {f"{folder}/bwrap": "#!/bin/sh\n"})
    monkeypatch.setenv("PATH", str(ubuntu / folder))
    assert remedies.for_no_sandbox("It did not start.").commands is None


@pytest.mark.parametrize(
    ("version", "advice"), [("0.9.0", "0.11 or later"), ("0.11.0", "Linux 5.11"), ("1.0", "Linux")]
)
def test_the_remedy_for_overlays_goes_by_bubblewraps_version(version, advice):
    assert advice in remedies.for_no_overlays(f"bubblewrap {version}").fix
