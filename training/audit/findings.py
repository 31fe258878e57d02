"""What the audit reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A leak fails `train`; a warning only heads its output. Either fails `audit`."""

    level: Literal["leak", "warning"]
    check: str
    features: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{self.level}: {', '.join(self.features)}: {self.message}"
