"""The repositories that are trusted, and the hosts that runs were refused."""

from starlette.responses import Response

from gateway.console.page_request import PageRequest
from gateway.operations.approvals import ApprovalRevoked
from gateway.operations.reach import Reach


async def show(page_request: PageRequest) -> Response:
    return await page_request.render("trust.html", reach=await page_request.call("workspace.reach", Reach))


async def revoke(page_request: PageRequest) -> Response:
    await page_request.call("approval.revoke", ApprovalRevoked, id=page_request.path_params["id"])
    return page_request.redirect("/trust")
