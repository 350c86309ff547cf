"""Looks up a library's private names, and explains it when a release lacks one."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from kerncheck.errors import UsageError

TESTED_RELEASES = {"torch": "2.13", "triton": "3.6 and 3.9"}


class MissingHook(UsageError):
    """It may come up in the middle of a kernel's call, but is never the kernel's fault."""


@dataclass(frozen=True)
class Hook:
    """A private name, as `module:attribute`. Nothing is imported until the hook is used."""

    path: str

    @cached_property
    def location(self) -> tuple[Any, str]:
        """The object that has the attribute, and the attribute's name."""
        module, _, attribute = self.path.partition(":")
        owner_path, _, name = attribute.rpartition(".")
        library = __import__(module.partition(".")[0])
        try:
            owner = resolve_name(f"{module}:{owner_path}")
            getattr(owner, name)
        except (ImportError, AttributeError) as error:
            raise MissingHook(
                f"{library.__name__} {library.__version__} has no {module}.{attribute}, which "
                f"kerncheck needs; tested releases: {TESTED_RELEASES[library.__name__]}"
            ) from error
        return owner, name

    @property
    def value(self) -> Any:
        return getattr(*self.location)

    @property
    def module(self) -> str:
        return self.path.partition(":")[0]

    @property
    def is_imported(self) -> bool:
        return self.module in sys.modules

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def of(self, instance: object) -> Any:
        """The same attribute of another object, where the path names a class or an example."""
        return getattr(instance, self.location[1])
