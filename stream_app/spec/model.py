"""The `[model]`, `[lineage]` and `[audit]` sections."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from stream_app.spec.spec import Spec


class ModelSection(Struct, forbid_unknown_fields=True):
    inputs: list[str] = []

    def check(self, spec: Spec) -> None:
        for name in self.inputs:
            spec.require(name, "model.inputs")


class Lineage(Struct, forbid_unknown_fields=True):
    """One `[lineage.FIELD]` table."""

    def check(self, spec: Spec, name: str) -> None:
        spec.require(name, "lineage")


class Audit(Struct, forbid_unknown_fields=True):
    accept: list[str] = []

    def check(self, spec: Spec) -> None:
        for name in self.accept:
            spec.require(name, "audit.accept")
