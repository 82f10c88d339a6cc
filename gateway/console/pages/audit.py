"""The page that lists the audit's entries."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.audit import AuditPage

_PER_PAGE = 50
# The style of each outcome that is no failure.
_OUTCOME_STYLES = {
    "ok": "ok",
    "completed": "ok",
    "approval_pending": "waiting",
    "approval_required": "waiting",
    "awaiting_approval": "waiting",
    "partly_denied": "waiting",
    "cancelled": "idle",
    "handed_back": "idle",
    "started": "idle",
}


async def show(page_request: PageRequest) -> Response:
    filters = {name: page_request.query.get(name) for name in ("trace_id", "task_id", "cursor")}
    without_reads = not (filters["trace_id"] or "reads" in page_request.query)
    audit_page = await page_request.call(
        "audit.list", AuditPage, without_reads=without_reads, limit=_PER_PAGE, **filters
    )
    tasks = await page_request.lookup_tasks(entry.task_id for entry in audit_page.decisions)
    return await page_request.render("audit.html", found=audit_page, tasks=tasks, outcome_styles=_OUTCOME_STYLES)
