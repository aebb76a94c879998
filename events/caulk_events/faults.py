"""How a call to the API server fails. Apart from `api`, so that catching these loads no client."""


class KubeconfigError(Exception):
    """There are no usable credentials."""


class ApiUnreachableError(Exception):
    """No answer came. A write may have taken effect all the same."""


class ApiError(Exception):
    """The API server refused."""

    def __init__(self, status: int, message: str, retry_after: int | None = None) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.retry_after = retry_after
