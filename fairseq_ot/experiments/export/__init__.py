"""A finished model as a folder that fairseq's hub loads, with a card that says how."""

import shutil
from functools import partial
from pathlib import Path

from fairseq_ot.corpora import PreparedCorpus
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.export.card import model_card
from fairseq_ot.experiments.export.checkpoint import for_the_hub
from fairseq_ot.experiments.export.hub import HubUse
from fairseq_ot.experiments.store import checkpoints
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.files import atomic_path, write_text

WEIGHTS = "model.pt"
CARD = "README.md"


def export(model: Model, out: Path) -> None:
    """`out` must be new or empty, and appears only when it is complete."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is no empty folder; give --out a new one")
    use = HubUse(model, PreparedCorpus.load(model.folder.text, []))
    card = model_card(model, use)
    with atomic_path(out) as folder:
        folder.mkdir()
        for name, path in use.files.items():
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / name)
        for cache in list(folder.rglob("__pycache__")):  # compiled code names its source's path
            shutil.rmtree(cache)
        change = partial(
            for_the_hub, flags=model.decoding_flags, encoders=use.encoders, is_plain=use.is_plain
        )
        checkpoints.convert(model.checkpoint, folder / WEIGHTS, change)
        write_text(folder / CARD, card)
