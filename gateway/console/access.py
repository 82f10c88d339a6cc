"""Access control. The console serves only the browser that followed the printed link, and only from its own pages."""

import secrets
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.console.problems import READ_ONLY, SIGNED_OUT, WRONG_HOST, WRONG_ORIGIN
from gateway.console.rendering import problem_page

ADDRESS = "127.0.0.1"
STATIC = "/static"

_COOKIE = "solar"
_READ_METHODS = ("GET", "HEAD")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send its own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ConsoleAccess:
    """The secrets of one console. They live in memory, so stopping it signs its browser out."""

    def __init__(self, port: int, *, can_act: bool) -> None:
        self.can_act = can_act
        self.host = f"{ADDRESS}:{port}".removesuffix(":80")
        self.origin = f"http://{self.host}"
        # A browser sends a cookie to every port of its host, but only under the cookie's path. So the pages lie under
        # a random path that no other server on this machine can guess. A request that lacks the path is never told it.
        self.root = f"/{secrets.token_urlsafe(12)}"
        self._session_token = secrets.token_urlsafe(32)
        self._sign_in_code: str | None = secrets.token_urlsafe(24)
        self.sign_in_url = f"{self.origin}{self.root}/?code={self._sign_in_code}"

    def intercept(self, request: Request) -> Response | None:
        """Return a refusal or a redirect for a request that must not reach a page, or None to let it through."""
        is_read = request.method in _READ_METHODS
        if request.headers.get("host") != self.host:
            return problem_page(WRONG_HOST)
        code = request.query_params.get("code") if request.method == "GET" else None
        # The unused code is proof enough by itself. It comes from a file when the command opens the browser.
        if _matches(code, self._sign_in_code):
            return self._sign_in(request)
        if not self._is_same_origin(request):
            return problem_page(WRONG_ORIGIN)
        if request.scope["path"].startswith(f"{STATIC}/"):
            return None
        if request.scope["path"] == self.root:  # The cookie's path ends in a slash.
            return RedirectResponse(f"{self.root}/")
        is_signed_in = _matches(request.cookies.get(_COOKIE), self._session_token)
        if code and is_signed_in:
            return self._sign_in(request)
        if not is_signed_in:
            return problem_page(SIGNED_OUT)
        if not is_read and not self.can_act:
            return problem_page(READ_ONLY)
        return None

    def _is_same_origin(self, request: Request) -> bool:
        # Another port of this address is the same site, so the cookie's SameSite alone would let its pages through.
        if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return False
        origin = request.headers.get("origin")
        if origin is None:
            # A browser may leave the header out of a read, but it sends one with every form.
            return request.method in _READ_METHODS
        return origin == self.origin

    def _sign_in(self, request: Request) -> Response:
        self._sign_in_code = None
        response: Response = RedirectResponse(f"{self.root}/", HTTPStatus.SEE_OTHER)
        if not self._is_same_origin(request):
            # A redirect would still count as coming from elsewhere. A page that moves on by itself does not.
            response = HTMLResponse(f'<!doctype html><meta http-equiv="refresh" content="0; url={self.root}/">')
        response.set_cookie(_COOKIE, self._session_token, path=f"{self.root}/", httponly=True, samesite="strict")
        return response


def _matches(candidate: str | None, secret: str | None) -> bool:
    return candidate is not None and secret is not None and secrets.compare_digest(candidate.encode(), secret.encode())


def guard(app: ASGIApp, access: ConsoleAccess) -> ASGIApp:
    """Wrap the whole application, so that no route can skip the checks and every response has the security headers."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = access.intercept(Request(scope)) or app
        await handler(scope, receive, send_with_headers)

    return guarded
