"""What `examples.json` holds. It quotes the corpus, so it is kept apart from `results.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_ot.reporting import storage


@dataclass
class Example:
    """A sentence on which a system and the baseline differ. `line` counts from 1."""

    method: str
    seed: int
    split: str
    line: int
    source: str
    reference: str
    output: str
    baseline_output: str
    metric: str
    score: float
    baseline_score: float
    swept: dict[str, Any] = field(default_factory=dict)


@dataclass
class _File:
    examples: list[Example]


def save_examples(examples: list[Example], path: Path) -> None:
    storage.save(_File(examples), path)


def load_examples(path: Path) -> list[Example]:
    """The examples, or none if the file is absent."""
    return storage.load(_File, path).examples if path.exists() else []
