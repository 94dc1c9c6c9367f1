"""The standard WSGI application: `gunicorn -k gevent workers.wsgi:app`."""

from config.environment import Environment
from workers.web import create_app

_environment = Environment.read()
_environment.require_stores("web", redis=False)
app = create_app(_environment)
