"""What a file system's error may be told as. Its own text can hold a URL's token or an Authorization header."""

from http import HTTPStatus

from deepglo_core.errors import DataError

_MAY_PASS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error. fsspec reports each as a missing file, with the answer as the cause."""
    if error is None:
        return None
    status = getattr(error, "status", None)
    return status if isinstance(status, int) and status >= 400 else status_of(error.__cause__)


def fetch_error(name: str, error: Exception) -> Exception:
    """A `ConnectionError`, which is retried, unless the server has said that trying again will not help."""
    status = status_of(error)
    if status is None:
        return ConnectionError(f"{name} could not be fetched ({type(error.__cause__ or error).__name__}).")
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
    answer = f"{name} could not be fetched: the server answered {status}{phrase}."
    if status >= 500 or status in _MAY_PASS:
        return ConnectionError(answer)
    return DataError(f"{answer} Check the address, and its password or token.")
