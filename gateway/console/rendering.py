"""Turning a template and its values into a page. Every value is escaped, and no template is given a way round that."""

from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from gateway.console.problems import Problem
from shared.base import money, text
from shared.installation.invocation import solar

_UNITS = ((timedelta(days=1), "d"), (timedelta(hours=1), "h"), (timedelta(minutes=1), "min"))


def _usd(dollars: float | None) -> str:
    """In cents, so that a column lines up, unless that would hide most of the amount."""
    if dollars is None:
        return ""
    return f"${dollars:,.2f}" if dollars >= 0.1 else money.in_words(money.nanodollars(float(f"{dollars:.2g}")))


def _length(span: timedelta) -> str:
    # From two of a unit up, so that 119 minutes never read as one hour.
    return next((f"{span // unit} {name}" for unit, name in _UNITS if span >= 2 * unit), f"{span.seconds} s")


def _relative(moment: datetime, now: datetime) -> str:
    if moment > now:
        return f"in {_length(moment - now)}"
    return f"{_length(now - moment)} ago" if now - moment >= timedelta(minutes=2) else "just now"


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
    "lasting": lambda span: _length(abs(span)),
    "relative": _relative,
    "local": datetime.astimezone,
    "inert": text.inert,
    "visible": text.visible,
}


def page(template: str, values: dict[str, Any], status: HTTPStatus = HTTPStatus.OK) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def problem_page(problem: Problem, **values: Any) -> Response:
    """Without `root` it has no links, and so tells a stranger nothing."""
    return page("problem.html", {"problem": problem, "root": None, "badge": "", "now": None} | values, problem.status)
