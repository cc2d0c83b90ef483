"""mBART's language tags, in a run whose two sides are always called `src` and `tgt`.

fairseq adds a tag for each name in `--langs`, in order, and looks a side's tag up by the side's
name. It would give both of ours <unk>, without a word. Renaming the two languages in the list gives
them the ids, and so the embeddings, that they had in pretraining.
"""

from fairseq_ot.corpora import DataConfig
from fairseq_ot.errors import UserError
from fairseq_ot.experiments.schema import Flags
from fairseq_ot.hints import hint

TASK = "translation_from_pretrained_bart"


def with_our_tags(flags: Flags, data: DataConfig) -> Flags:
    """The training flags, which change only under mBART's task."""
    if flags.get("task") != TASK:
        return flags
    if not (given := flags.get("langs")):
        raise UserError(f"{TASK} needs train.langs; list the checkpoint's languages, in its order")
    if data.source == data.target:
        raise UserError(
            f"under {TASK}, a recipe needs two different languages; for one, use fairseq-train"
        )
    listed = given if isinstance(given, list) else str(given).split(",")
    names = [str(name).strip() for name in listed]
    for key, language, side in (("source", data.source, "src"), ("target", data.target, "tgt")):
        if language not in names:
            raise UserError(
                f"data.{key} is {language}, which train.langs lacks; {hint(str(language), names)}"
            )
        names[names.index(language)] = side
    return flags | {"langs": ",".join(names)}
