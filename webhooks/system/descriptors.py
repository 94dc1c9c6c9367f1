"""How many files and sockets this process may have open."""

import contextlib
import resource

_ASKED_FOR = 2**20
_SPARE = 256  # for the stores, the log, and connections that have been accepted and not yet counted


def raise_limit() -> None:
    with contextlib.suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (_ASKED_FOR if hard == resource.RLIM_INFINITY else hard, hard))


def connections() -> int:
    """Each may need a second descriptor, for an upload's file or for a name lookup."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max((limit - min(_SPARE, limit // 2)) // 2, 1)
