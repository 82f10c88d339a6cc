"""The profile's text. Only a Mac can run it, and there the probe decides whether it is relied on."""

from pathlib import Path

from worker.sandbox.seatbelt import Seatbelt
from worker.sandbox.view import View
from worker.scratch import Scratch


def test_deeper_rules_come_later_and_no_path_is_part_of_the_profile():
    project = '/Users/u/a "b") (allow default'
    view = View(
        project,
        Scratch(Path(project, "data/run")),
        (project,),
        (f"{project}/out",),
        (f"{project}/out/.env", f"{project}/data"),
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


def test_what_is_locked_or_replaced_is_denied_and_never_shown_inside_something_hidden():
    view = View(
        "/p",
        Scratch(Path("/run")),
        writable=("/p",),
        hidden=("/p/data",),
        locked=("/p/.git", "/p/data/.git"),
        replaced={"/p/.git/config": b"", "/p/data/.git/config": b""},
    )
    _, _, profile, *parameters, _, _ = Seatbelt().wrap(view, ["agent"])
    paths = dict(parameter.removeprefix("-D").split("=", 1) for parameter in parameters)
    denied = [line for line in profile.splitlines() if line.startswith("(deny") and "(subpath" in line]
    assert {paths[line.split('"')[1]]: "file-read-data" in line for line in denied} == {
        "/p/.git": False,
        "/p/.git/config": True,
        "/p/data": True,
    }
