"""What one check of the audit found, as the report, the summary and `image_issues.csv` read it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Finding:
    title: str
    summary: str
    advice: str = ""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """A value for each training image."""
    remarks: dict[int, str] = field(default_factory=dict)
    """Why a training image might be dropped, by row."""
    examples: list[tuple[str, list[int]]] = field(default_factory=list)
    """Captions, and rows to show under each, the most telling first. Held-out rows follow the training rows."""
    keep_one: bool = False
    """Whether an example is settled by keeping its first image alone."""
    metrics: dict[str, Any] = field(default_factory=dict)
