"""What fairseq's hub needs in order to translate as `fairseq-ot translate` does.

The hub can tokenize and cut into subwords, if the checkpoint says how. Every other step of our
`Codec` becomes a line of Python for the model's card.
"""

import json
from pathlib import Path
from typing import Any

from fairseq_ot.corpora import SPECIAL_SYMBOLS, PreparedCorpus, read_dictionary
from fairseq_ot.corpora.tokens.codec import SENTENCE_MARK
from fairseq_ot.experiments.store import plugin
from fairseq_ot.experiments.store.model import Model
from fairseq_ot.experiments.translation import source_cut

# By `data.subwords`: the hub's name, its setting for the model, and the file that it looks for.
_SUBWORDS = {
    "sentencepiece": ("sentencepiece", "sentencepiece_model", "sentencepiece.bpe.model"),
    "bpe": ("subword_nmt", "bpe_codes", "bpecodes"),
}
_SUBWORD_DEFAULTS: dict[str, dict[str, Any]] = {
    "sentencepiece": {"sentencepiece_enable_sampling": False, "sentencepiece_alpha": None},
    "bpe": {"bpe_separator": "@@"},
}
_HUBS_BEAM = 5
# The hub's own steps from `text` to `text`. Ours go before one of them, or take its place.
_STEPS = {
    "tokenize": ["text = model.tokenize(text)"],
    "split": ["tokens = model.apply_bpe(text).split()"],
    "generate": [
        'best = model.generate(model.binarize(" ".join(tokens)){beam})[0]',
        'text = model.string(best["tokens"])',
    ],
    "join": ["text = model.remove_bpe(text)"],
    "detokenize": ["text = model.detokenize(text)"],
}
_RETURN = 'return " ".join(text.split())'
_NAMESPACE_IMPORTS = {"import argparse", "import torch"}
_ALLOW_NAMESPACE = [
    'if hasattr(torch.serialization, "add_safe_globals"):  # needed since torch 2.6',
    "    torch.serialization.add_safe_globals([argparse.Namespace])",
]


class HubUse:
    """`files` are to be copied, by their new names, and `encoders` go into the checkpoint.

    `steps` names what the hub does not do by itself, and `notes` are sentences on all else.
    `is_plain` says that the model is fairseq's Transformer, which takes its settings as a
    dictionary. Other models may need the `Namespace` that they were built from.
    """

    def __init__(self, model: Model, corpus: PreparedCorpus) -> None:
        self.corpus = corpus
        self.files = {path.name: path for path in model.folder.dictionaries.values()}
        self.encoders: dict[str, Any] = {"tokenizer": None, "bpe": None}
        self.steps: list[str] = []
        self.notes: list[str] = []
        self._model, self._codec = model, corpus.codec
        self.is_plain = _is_transformer(model)
        self._imports: set[str] = set()
        self._options = ""
        self._setup: list[str] = []
        self._before: dict[str, list[str]] = {name: [] for name in _STEPS}
        self._own = dict(_STEPS)
        beam = model.decoding_flags.get("beam", _HUBS_BEAM)
        self._beam = f", beam={beam}" * (beam != _HUBS_BEAM)
        self._find_code()
        self._tokenize()
        self._split()
        self._decode()

    @property
    def is_stock(self) -> bool:
        return not (self._options or "import fairseq_ot" in self._imports)

    @property
    def code(self) -> str:
        """A program that defines `translate(text)`."""
        lines = ["text = model.translate(text{beam})"]
        if self.steps:
            lines = [line for name, own in self._own.items() for line in self._before[name] + own]
        # A model may write two spaces in a row, which we never pass on.
        body = [*(line.replace("{beam}", self._beam) for line in lines), _RETURN]
        return "\n".join(
            [
                *sorted(self._imports | (set() if self.is_plain else _NAMESPACE_IMPORTS)),
                "from fairseq.models.transformer import TransformerModel",
                "",
                *([] if self.is_plain else _ALLOW_NAMESPACE),
                'folder = "."  # the folder of this card',
                f"model = TransformerModel.from_pretrained(folder{self._options})",
                *self._setup,
                "",
                "",
                "def translate(text):",
                *(f"    {line}" for line in body),
            ]
        )

    def _add(self, what: str, line: str, before: str, module: str | None = None) -> None:
        self.steps.append(what)
        self._before[before].append(line)
        self._imports |= {f"import {module}"} if module else set()

    def _find_code(self) -> None:
        owners = _owners(self._model)
        if None in owners and (copy := plugin.installed_copy(self._model.folder.plugins)):
            self.files[copy.name] = copy
            self._options = f", user_dir=folder + {json.dumps(f'/{copy.name}')}"
            self.notes.append(f"The model is defined by the plugin {copy.name}, in this folder.")
        if "fairseq_ot" in owners:
            self._imports.add("import fairseq_ot")
            self.notes.append("The architecture is fairseq_ot's, so that must be installed.")

    def _tokenize(self) -> None:
        codec, conventions = self._codec, self._codec.conventions
        source, target = codec.languages
        if codec.tokenizes or codec.can_write_as_released:
            is_aggressive = codec.tokenizes and conventions.aggressive
            self.encoders["tokenizer"] = {
                "_name": "moses",
                "source_lang": source,
                "target_lang": target,
                "moses_no_dash_splits": not is_aggressive,
                "moses_no_escape": not conventions.escaped,
            }
            if is_aggressive:
                tool = f"MosesPunctNormalizer({source!r}, post_remove_control_chars=True)"
                line = f"text = sacremoses.{tool}.normalize(text)"
                self._add("normalise punctuation", line, "tokenize", "sacremoses")
        elif conventions.tokenized:
            self.notes.append("The text must be tokenized as the training corpus was.")
            line = f"text = sacremoses.MosesDetokenizer({target!r}).detokenize(text.split())"
            self.steps.append("detokenize the output")
            self._imports.add("import sacremoses")
            self._own["detokenize"] = [line]
        if codec.config.lowercase:
            self._add("lowercase the text", "text = text.lower()", "split")

    def _split(self) -> None:
        scheme, paths = self._codec.config.subwords, [each.path for each in self._codec.subwords]
        if scheme == "none":
            self._keep_known_words(paths[0])
        elif not paths[0].exists():
            self.notes.append(
                "The corpus came as tokens, without its subword model. So the text must be cut "
                f"as it was, with {scheme}, and the output is in such pieces too."
            )
        elif scheme == "mbert":
            self._split_as_mbert(paths[0])
        else:
            name, setting, file = _SUBWORDS[scheme]
            self.encoders["bpe"] = {"_name": name, setting: file, **_SUBWORD_DEFAULTS[scheme]}
            self.files[file] = paths[0]
            if paths[0] != paths[1]:  # Joining needs no model, but further training does.
                self.files[f"target.{file}"] = paths[1]

    def _keep_known_words(self, words: Path) -> None:
        """A joined dictionary also holds the target's words, which no source ever had."""
        unknown, known = self._codec.unknown, set(words.read_text(encoding="utf-8").split())
        tokens = read_dictionary(self._model.folder.dictionaries["source"])
        others = [each for each in set(tokens) - known if not each.startswith("madeupword")]
        if others or unknown not in SPECIAL_SYMBOLS:
            self.files["words.src.txt"] = words
            self._setup.append(
                'known = set(open(folder + "/words.src.txt", encoding="utf-8").read().split())'
            )
            line = f"tokens = [word if word in known else {unknown!r} for word in tokens]"
            self._add("replace rare words", line, "generate")

    def _split_as_mbert(self, tokenizer: Path) -> None:
        self.files["mbert.json"] = tokenizer
        self.steps.append("cut the text into mBERT's pieces")
        self._imports.add("import tokenizers")
        self._setup.append('mbert = tokenizers.Tokenizer.from_file(folder + "/mbert.json")')
        self._own["split"] = [
            "tokens, last = [], 0",
            "for start, end in mbert.encode(text, add_special_tokens=False).offsets:",
            '    is_attached = bool(tokens) and " " not in text[last:start]',
            '    tokens.append("##" * is_attached + text[start:end])',
            "    last = end",
        ]
        self._own["join"] = ['text = (" " + text).replace(" ##", "").strip()']

    def _decode(self) -> None:
        model, codec = self._model, self._codec
        limit, asker = source_cut(model, self.corpus)
        if asker:
            self._add("cut a long text short", f"tokens = tokens[:{limit}]", "generate")
        tokens = read_dictionary(model.folder.dictionaries["target"])
        if "<0x80>" in tokens:
            spelt = 'bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace")'
            line = f'text = re.sub("(<0x[0-9A-F]{{2}}>)+", lambda run: {spelt}, text)'
            self._add("join bytes into characters", line, "detokenize", "re")
        if codec.unknown not in SPECIAL_SYMBOLS:
            line = f'text = text.replace("<unk>", {codec.unknown!r})'
            self._add(f"write {codec.unknown} for an unknown word", line, "detokenize")
        if any(token.endswith(SENTENCE_MARK) for token in tokens):
            self.notes.append(f"The output has `{SENTENCE_MARK}` between a summary's sentences.")
        if model.decoding.get("remove_repeats"):
            self.notes.append(
                "The scores are of outputs whose repeated tokens were removed. The hub leaves "
                "those in, so remove a token that equals the one before it, unless it is meant."
            )


def _is_transformer(model: Model) -> bool:
    from fairseq import models
    from fairseq.models.transformer import TransformerModel

    is_translation = model.flags.get("task", "translation") == "translation"
    return (
        is_translation
        and models.ARCH_MODEL_REGISTRY.get(model.flags.get("arch")) is TransformerModel
    )


def _owners(model: Model) -> set[str | None]:
    """The packages that define its architecture and its task. None stands for the user's plugin."""
    from fairseq import models, tasks

    found = (
        models.ARCH_MODEL_REGISTRY.get(model.flags.get("arch")),
        tasks.TASK_REGISTRY.get(model.flags.get("task", "translation")),
    )
    packages = (each and each.__module__.partition(".")[0] for each in found)
    return {each if each in ("fairseq", "fairseq_ot") else None for each in packages}
