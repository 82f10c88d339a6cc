"""The page that lists the audit's entries."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.audit import AuditPage

_PER_PAGE = 50


async def show(page_request: PageRequest) -> Response:
    trace_id = page_request.query.get("trace_id")
    cursor = page_request.query.get("cursor")
    without_reads = not (trace_id or "reads" in page_request.query)
    audit_page = await page_request.call(
        "audit.list", AuditPage, trace_id=trace_id, without_reads=without_reads, limit=_PER_PAGE, cursor=cursor
    )
    tasks = await page_request.lookup_tasks(entry.task_id for entry in audit_page.decisions)
    return await page_request.render("audit.html", found=audit_page, tasks=tasks)
