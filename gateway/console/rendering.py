"""Turning a template and its values into a page. Every value is escaped, and no template is given a way round that."""

import re
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from gateway.console.problems import Problem
from shared.base import ids, money, text
from shared.installation.invocation import solar

_UNITS = ((timedelta(days=1), "d"), (timedelta(hours=1), "h"), (timedelta(minutes=1), "min"))
# The sequences by which a program colours text, moves the cursor, makes a link or chooses a character set.
_TERMINAL_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])")


def _inert(printed: str) -> str:
    """Drop what was meant for a terminal. A carriage return starts a new line, so that it hides nothing."""
    return text.terminal_safe(re.sub(r"\r\n?", "\n", _TERMINAL_SEQUENCES.sub("", printed)))


def _usd(dollars: float | None) -> str:
    """Format dollars to the cent, so that a column lines up. An amount below ten cents keeps two significant digits."""
    if dollars is None:
        return ""
    if dollars >= 0.1:
        return f"${dollars:,.2f}"
    rounded = float(f"{dollars:.2g}")
    return money.in_words(money.nanodollars(rounded))


def _duration(span: timedelta) -> str:
    for unit, name in _UNITS:
        # A unit is used only for two or more of it, so that 119 minutes never read as one hour.
        if span >= 2 * unit:
            return f"{span // unit} {name}"
    return f"{span.seconds} s"


def _relative(moment: datetime, now: datetime) -> str:
    if moment > now:
        return f"in {_duration(moment - now)}"
    return f"{_duration(now - moment)} ago" if now - moment >= timedelta(minutes=2) else "just now"


_TEMPLATES = Environment(
    loader=PackageLoader("gateway.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["solar"] = solar
_TEMPLATES.filters |= {
    "usd": _usd,
    "number": "{:,}".format,
    "lasting": lambda span: _duration(abs(span)),
    "relative": _relative,
    "local": datetime.astimezone,
    "inert": _inert,
    # This makes a path fit to be an element's id.
    "anchor": lambda path: ids.digest(path)[:12],
    "visible": text.reveal_invisible,
}


def render_page(template: str, values: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def problem_page(problem: Problem, **values: Any) -> Response:
    """Render a problem. Unless `root` is passed the page has no links, so a stranger does not learn the secret path."""
    defaults = {"problem": problem, "root": None, "badge": "", "now": None}
    return render_page("problem.html", defaults | values, problem.status)
