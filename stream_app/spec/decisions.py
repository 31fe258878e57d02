"""The `[decisions]` section."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec


class Decisions(Struct, forbid_unknown_fields=True):
    def check(self, spec: Spec) -> None:
        """Nothing to check until the section has keys."""
