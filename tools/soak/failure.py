"""The one way in which a soak fails."""


class Failure(Exception):
    """A broken promise. The message starts with the name of the cause."""

    def __init__(self, cause: str, detail: object) -> None:
        super().__init__(f"{cause}: {str(detail)[:1500]}")
