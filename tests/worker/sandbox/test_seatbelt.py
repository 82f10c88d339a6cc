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
        (line.split(" (")[0], paths[line.split('"')[1]]) for line in profile.splitlines() if "(subpath (param" in line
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
    ]


def test_the_network_is_closed_but_for_the_listed_ports_on_loopback():
    def network_rules(network):
        profile = Seatbelt().wrap(SandboxView("/p", Scratch(Path("/run")), network=network), ["agent"])[2]
        return [line for line in profile.splitlines() if "network-outbound" in line]

    assert network_rules(SandboxNetwork()) == []
    assert network_rules(SandboxNetwork(ports=(50123, 5432))) == [
        '(allow network-outbound (remote ip "localhost:50123"))',
        '(allow network-outbound (remote ip "localhost:5432"))',
    ]
    assert "(remote ip)" in network_rules(SandboxNetwork(is_open=True))[0]
