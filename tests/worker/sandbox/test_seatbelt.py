"""The profile's text. Only a Mac can run it, and there the probe decides whether it is relied on."""

from pathlib import Path

from worker.base.scratch import Scratch
from worker.sandbox.seatbelt import Seatbelt
from worker.sandbox.view import Mount, MountAccess, SandboxNetwork, SandboxView


def test_deeper_rules_come_later_and_no_path_is_part_of_the_profile():
    project = '/Users/u/a "b") (allow default'
    view = SandboxView(
        project,
        Scratch(Path(project, "data/run")),
        (
            Mount(project),
            Mount(f"{project}/out", MountAccess.WRITE, f"{project}/out"),
            Mount(f"{project}/out/.env", MountAccess.HIDDEN),
            Mount(f"{project}/data", MountAccess.HIDDEN),
        ),
    )
    _, _, profile, *parameters, _, _ = Seatbelt().wrap(view, ["agent"])
    assert ("(deny default)" in profile, "allow default" in profile, profile.count("(") - profile.count(")")) == (
        True,
        False,
        0,
    )
    paths = dict(parameter.removeprefix("-D").split("=", 1) for parameter in parameters)
    rules = [
        (line.split(" (")[0], paths[line.split('"')[1]])
        for line in profile.splitlines()
        if "(subpath (param" in line and "unix-socket" not in line
    ]
    assert [
        (rule.split()[0], "file-write*" in rule, path.removeprefix(project))
        for rule, path in rules
        if path.startswith(project)
    ] == [
        ("(allow", False, ""),
        ("(allow", True, "/out"),
        ("(deny", True, "/data"),
        ("(deny", True, "/out/.env"),
        ("(allow", True, "/data/run/home"),
        ("(allow", True, "/data/run/tmp"),
        ("(allow", False, "/data/run/wrappers"),
    ]


def test_the_network_is_closed_but_for_the_listed_ports_on_loopback():
    def network_rules(network):
        profile = Seatbelt().wrap(SandboxView("/p", Scratch(Path("/run")), network=network), ["agent"])[2]
        return [line for line in profile.splitlines() if "network-outbound" in line and "unix-socket" not in line]

    assert network_rules(SandboxNetwork()) == []
    assert network_rules(SandboxNetwork(ports=(50123, 5432))) == [
        '(allow network-outbound (remote ip "localhost:50123"))',
        '(allow network-outbound (remote ip "localhost:5432"))',
    ]
    assert "(remote ip)" in network_rules(SandboxNetwork(is_open=True))[0]


def rules_with(word):
    """The rules of a sealed run that have this word, in order, with their paths filled in."""
    view = SandboxView("/p", Scratch(Path("/run")), (Mount("/p", MountAccess.WRITE),))
    _, _, profile, *parameters, _, _ = Seatbelt().wrap(view, ["agent"])
    for parameter in parameters:
        name, path = parameter.removeprefix("-D").split("=", 1)
        profile = profile.replace(f'(param "{name}")', path)
    return [line for line in profile.splitlines() if word in line and not line.startswith(";")]


def test_unix_sockets_work_only_in_the_runs_own_folders():
    assert rules_with("network-outbound") == [
        "(allow network-outbound (remote unix-socket (subpath /run/home)))",
        "(allow network-outbound (remote unix-socket (subpath /run/tmp)))",
    ]


def test_codex_reads_its_own_preferences_and_no_others():
    assert all(rules_with(name) for name in ("cfprefsd.daemon", "cfprefsd.agent", '"apple.cfprefs."'))
    assert rules_with("user-preference") == ['(allow user-preference-read (preference-domain "com.openai.codex"))']


def test_only_a_terminal_that_the_run_opened_can_be_read_or_written():
    (rule,) = (rule for rule in rules_with("/dev/ttys") if "file-read" in rule or "file-write" in rule)
    assert ("require-all" in rule, "com.apple.sandbox.pty" in rule) == (True, True)


def test_the_environment_of_other_processes_cannot_be_read():
    assert rules_with("sysctl-read")[-1] == '(deny sysctl-read (sysctl-name-regex #"procargs"))'
    assert rules_with("process-info")[-2:] == [
        "(deny process-info-pidinfo)",
        "(allow process-info-pidinfo (target same-sandbox))",
    ]


def test_no_service_that_holds_keys_opens_programs_or_reaches_the_network_is_allowed():
    services = "".join(rules_with("mach-lookup")).lower()
    forbidden = ("security", "launchservices", "lsd", "appleevents", "pasteboard", "trustd", "network", "dns")
    assert [name for name in forbidden if name in services] == []
