"""Where a backend may keep the programs that its library compiles, for later processes."""

from typing import Protocol


class Store(Protocol):
    """It gives back only what was put under the same key on the same kind of machine, and never raises."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...


# The backend's process sets it before the backend is made. None under `--no-cache`.
store: Store | None = None
