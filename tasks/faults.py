"""Which faults may pass if the same step is simply tried again."""

import errno

from distributed import KilledWorker
from distributed.comm import CommClosedError

_PASSING_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.EIO, errno.ENETUNREACH, errno.ESTALE}


def is_transient(error: BaseException) -> bool:
    """True for a lost connection, worker or mount, also as the cause of a clearer error. Never for bad data."""
    if isinstance(error, ConnectionError | TimeoutError | KilledWorker | CommClosedError):
        return True
    if isinstance(error, OSError) and error.errno in _PASSING_ERRNOS:
        return True
    return error.__cause__ is not None and is_transient(error.__cause__)
