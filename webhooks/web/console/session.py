"""Logging in, and what protects every page: the session cookie, CSRF tokens and the content security policy."""

import hmac
import re
import secrets
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from flask import Blueprint, Response, current_app, g, redirect, render_template, request, url_for
from itsdangerous import BadData, URLSafeTimedSerializer
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import Forbidden

from config.errors import Unavailable
from webhooks.acknowledging import stored_key
from webhooks.providers.scheme import same
from webhooks.store import marks
from webhooks.web import access, errors

blueprint = Blueprint(
    "console", "webhooks.web", url_prefix="/admin", template_folder="templates", static_folder="static"
)

_COOKIE, _LIFETIME = "hookline_session", 12 * 3600
_ENDED = "logged out "
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def actor() -> str:
    return f"{g.session['name'] or 'admin'} in the console from {access.client_address()}"


@blueprint.before_request
def guard() -> Any:
    access.admin_token()
    if request.endpoint == "console.static":
        return None
    if request.method == "POST":
        if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
            raise Forbidden("This form was sent from another site.")
        with current_app.extensions["hookline.uploads"].body(request.environ, 2**18) as body:
            g.form = MultiDict(parse_qsl(body.decode(errors="replace")))
    if request.endpoint == "console.login":
        return None
    try:
        g.session = _signer().loads(request.cookies.get(_COOKIE, ""), max_age=_LIFETIME)
    except BadData:
        g.session = None
    if not g.session or _logged_out():
        g.session = None
        return redirect(url_for(".login", next=request.full_path.rstrip("?") if request.method == "GET" else None))
    if request.method == "POST" and not same(g.form.get("csrf", ""), g.session["csrf"]):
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
    if not access.gateway().environment.admin_token:
        return errors.failure(404, "The console is off. Set HOOKLINE_ADMIN_TOKEN to turn it on.")
    status, message = errors.explain(error)
    return render_template("login.html" if request.endpoint == "console.login" else "error.html", error=message), status


@blueprint.route("/login", methods=["GET", "POST"])
def login() -> Any:
    if request.method != "POST":
        return render_template("login.html")
    if access.role_of(g.form.get("token", "").strip()) != "admin":
        return render_template("login.html", error="That is not the admin token."), 401
    wanted = request.args.get("next", "")
    response = redirect(wanted if re.fullmatch(r"/admin([/?][!-~]*)?", wanted) else url_for(".overview"), 303)
    session = _signer().dumps({"name": g.form.get("name", "").strip()[:60], "csrf": secrets.token_urlsafe()})
    public = urlsplit(access.gateway().environment.public_url or "")
    secure = request.headers.get("x-forwarded-proto") == "https" or public[:2] == ("https", request.host)
    response.set_cookie(_COOKIE, session, _LIFETIME, path="/admin", secure=secure, httponly=True, samesite="Lax")
    return response


@blueprint.post("/logout")
def logout() -> Any:
    """The session is noted as ended, since its cookie may have been copied."""
    with access.gateway().database.write() as tx:
        marks.forget_old(tx, _ENDED, tx.now() - 2 * _LIFETIME)
        marks.put(tx, _ENDED + g.session["csrf"])
    response = redirect(url_for(".login"), 303)
    response.delete_cookie(_COOKIE, path="/admin")
    return response


def _logged_out() -> bool:
    try:
        with access.gateway().database.read(patience=5) as tx:
            return marks.has(tx, _ENDED + g.session["csrf"])
    except Unavailable:
        if request.endpoint == "console.overview":  # which then says only that the database is down
            return False
        raise


def _signer() -> URLSafeTimedSerializer:
    """Changing the token ends every session. The database's key keeps a cookie from helping to guess it."""
    key = stored_key(access.gateway(), marks.SESSION_KEY)
    return URLSafeTimedSerializer(hmac.digest(key, access.admin_token().encode(), "sha256"))
