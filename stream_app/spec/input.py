"""The `[input]` section: how a user's columns and values map to the declared fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec


class Input(Struct, forbid_unknown_fields=True):
    columns: dict[str, str] = {}

    def check(self, spec: Spec) -> None:
        for name in self.columns:
            spec.require(name, "input.columns", [*spec.fields, *filter(None, [spec.events.label])])
