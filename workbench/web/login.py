"""The API key: programs send it in a header, and a browser gives it once in a form and then keeps a cookie."""

import hmac
from html import escape
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from workbench.settings import Settings
from workbench.web.api.failures import UnauthorizedError
from workbench.web.i18n import Translator, choose_language
from workbench.web.key_attempts import KeyAttempts
from workbench.web.request_body import read_body

_FORM_BYTES = 10_000
_FORM = """<!doctype html><html lang="{language}"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<style>
form {{ display: grid; gap: 12px; max-width: 320px; margin: 18vh auto 0; font: 16px system-ui, sans-serif; }}
h1 {{ font-size: 1.3rem; }} p {{ margin: 0; color: #d23f57; }}
input, button {{ padding: 10px; border: 1px solid #8a93a6; border-radius: 8px; font: inherit; }}
button {{ border: 0; background: #2563eb; color: white; }}
</style>
<form method="post" action="/login"><h1>{title}</h1><label for="key">{label}</label>
<input id="key" name="password" type="password" autocomplete="current-password" autofocus required>
<p role="alert">{problem}</p><button>{button}</button></form></html>"""


class Login:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = settings.api_key or ""
        self._attempts = KeyAttempts()
        # Cookies ignore ports, so two workbenches on one host need two names. The cookie is not the key itself.
        self._cookie = f"workbench-{settings.port}"
        self._ticket = hmac.new(self._key.encode(), b"browser", "sha256").hexdigest()

    async def check(self, request: Request) -> Response | None:
        """None if the request may go on; otherwise the answer to give it."""
        in_browser = "text/html" in request.headers.get("accept", "")
        if request.method == "POST" and request.scope["path"].rstrip("/").endswith("/login"):
            return await self._log_in(request, in_browser)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        sent = bearer.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        if await self._is_right(request, sent, request.cookies.get(self._cookie, "")):
            return None
        if in_browser:
            return self._form(request, failed=False)
        raise _refusal()

    async def _is_right(self, request: Request, key: str, ticket: str = "") -> bool:
        """A ticket counts as a guess too, since anyone can work out the ticket for a guessed key."""
        if not (key or ticket):
            return False
        address = request.client.host if request.client else ""
        await self._attempts.wait_for_turn(address)
        if not (is_right := _same(key, self._key) or _same(ticket, self._ticket)):
            self._attempts.note_wrong(address, (key, ticket))
        return is_right

    async def _log_in(self, request: Request, in_browser: bool) -> Response:
        fields = parse_qs((await read_body(request, _FORM_BYTES)).decode(errors="replace"))
        if not await self._is_right(request, fields.get("password", [""])[0]):
            if in_browser:
                return self._form(request, failed=True)
            raise _refusal()
        response = RedirectResponse("/", 303) if in_browser else JSONResponse({"success": True})
        # In another site's frame, as on a Space, a browser keeps only a cookie that is set aside for that site.
        # It sends this header only where it also takes a secure cookie.
        is_framed = request.headers.get("sec-fetch-dest") == "iframe"
        reach = "SameSite=None; Secure; Partitioned" if is_framed else "SameSite=Lax"
        response.headers["Set-Cookie"] = f"{self._cookie}={self._ticket}; HttpOnly; Path=/; {reach}"
        return response

    def _form(self, request: Request, *, failed: bool) -> Response:
        t = Translator(choose_language(self._settings, request.headers.get("accept-language", "")))
        words = {
            "language": t.language,
            "title": self._settings.title,
            "label": t("API key"),
            "problem": t("That is not the key. Try again.") if failed else "",
            "button": t("Log in"),
        }
        return HTMLResponse(_FORM.format(**{name: escape(text) for name, text in words.items()}), 401)


def _refusal() -> UnauthorizedError:
    return UnauthorizedError("This server needs its API key. Send the header 'Authorization: Bearer KEY'.")


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
