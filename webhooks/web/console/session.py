"""Logging in, and what protects every page: the session cookie, CSRF tokens and the content security policy."""

import hmac
import re
import secrets
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, g, redirect, render_template, request, session, url_for
from flask.blueprints import BlueprintSetupState
from flask.sessions import SecureCookieSessionInterface
from itsdangerous import URLSafeTimedSerializer
from werkzeug.exceptions import Forbidden

from webhooks.model.errors import Unavailable
from webhooks.model.text import same
from webhooks.operations import sessions
from webhooks.web import access, errors

blueprint = Blueprint(
    "console", "webhooks.web", url_prefix="/admin", template_folder="templates", static_folder="static"
)

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class ConsoleSessions(SecureCookieSessionInterface):
    """Flask's signed cookie, with a key that every web process shares."""

    def get_signing_serializer(self, app: Flask) -> URLSafeTimedSerializer | None:
        """Changing the token ends every session. The database's key keeps a cookie from helping to guess it."""
        token = access.runtime().environment.admin_token
        if not token or not request.path.startswith("/admin") or request.path.startswith("/admin/static/"):
            return None
        try:
            return URLSafeTimedSerializer(hmac.digest(access.runtime().session_key, token.encode(), "sha256"))
        except Unavailable as outage:
            g.outage = outage  # raised by the guard, where it can have a page of its own
            return None

    def get_cookie_secure(self, app: Flask) -> bool:
        public = urlsplit(access.runtime().environment.public_url or "")
        return request.headers.get("x-forwarded-proto") == "https" or public[:2] == ("https", request.host)


@blueprint.record_once
def _configure(state: BlueprintSetupState) -> None:
    state.app.config.update(
        SESSION_COOKIE_NAME="hookline_session",
        SESSION_COOKIE_PATH="/admin",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=sessions.LIFETIME,
    )


def actor() -> str:
    return f"{session['name'] or 'admin'} in the console from {access.client_address()}"


@blueprint.before_request
def guard() -> Any:
    access.admin_token()
    if request.endpoint == "console.static":
        return None
    if "outage" in g:
        raise g.outage
    if request.method == "POST":
        if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
            raise Forbidden("This form was sent from another site.")
        request.max_content_length = 2**18
    if request.endpoint == "console.login":
        return None
    if "csrf" not in session or _logged_out():
        session.clear()
        return redirect(url_for(".login", next=request.full_path.rstrip("?") if request.method == "GET" else None))
    if request.method == "POST" and not same(request.form.get("csrf", ""), session["csrf"]):
        raise Forbidden("This form is out of date. Go back, reload the page and try again.")
    return None


@blueprint.after_request
def protect(response: Response) -> Response:
    response.headers.update({"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"})
    response.headers["Referrer-Policy"] = "same-origin"
    if request.endpoint != "console.static":
        response.headers["Cache-Control"] = "no-store"
    return response


@blueprint.errorhandler(Exception)
def error_page(error: Exception) -> Any:
    if not access.runtime().environment.admin_token:
        return errors.failure(404, "The console is off. Set HOOKLINE_ADMIN_TOKEN to turn it on.")
    status, message = errors.explain(error)
    return render_template("login.html" if request.endpoint == "console.login" else "error.html", error=message), status


@blueprint.route("/login", methods=["GET", "POST"])
def login() -> Any:
    if request.method != "POST":
        return render_template("login.html")
    if access.role_of(request.form.get("token", "").strip()) != "admin":
        return render_template("login.html", error="That is not the admin token."), 401
    wanted = request.args.get("next", "")
    session.update(name=request.form.get("name", "").strip()[:60], csrf=secrets.token_urlsafe())
    session.permanent = True
    return redirect(wanted if re.fullmatch(r"/admin([/?][!-~]*)?", wanted) else url_for(".overview"), 303)


@blueprint.post("/logout")
def logout() -> Any:
    sessions.end(access.runtime(), session["csrf"])
    session.clear()
    return redirect(url_for(".login"), 303)


def _logged_out() -> bool:
    try:
        return sessions.has_ended(access.runtime(), session["csrf"])
    except Unavailable:
        if request.endpoint == "console.overview":  # which then says only that the database is down
            return False
        raise
