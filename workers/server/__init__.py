"""The HTTP server of `hookline web`. It knows only WSGI, and nothing of the application."""
