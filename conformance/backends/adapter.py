"""What is known about a backend before its library is imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from conformance.backends.protocol import Traits


@dataclass(frozen=True)
class Adapter:
    """An entry point of the group `conformance.backends` names one of these."""

    backend: str | Mapping[str, str]  # "module:name" of a subclass of `Backend`, or one for each mode
    requires: tuple[str, ...] = ()  # the modules that must be installed
    modes: Mapping[str, Traits] = field(default_factory=lambda: {"eager": Traits()})  # the default first
    # Set before the import, unless the user has set them. They must not change any result.
    environment: Mapping[str, str] = field(default_factory=dict)
    # Modules that the library would import if it could, and does not need.
    hides: tuple[str, ...] = ()
    # Set before the import whatever the user has set, because they change results. They are recorded.
    pins: Mapping[str, str] = field(default_factory=dict)
    # Other variables that change results. They are recorded if the user has set them.
    records: tuple[str, ...] = ()

    def class_for(self, mode: str) -> str:
        return self.backend if isinstance(self.backend, str) else self.backend[mode]
