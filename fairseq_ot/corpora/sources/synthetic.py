"""A synthetic German-English corpus, from a small grammar in which word order really differs.

German puts the finite verb second, so a fronted adverb or clause inverts subject and verb; it
sends participles and infinitives to the end; and in a subordinate clause the finite verb comes
last. English does none of this. A few German words have two translations, drawn at random, so no
model can score 100 BLEU.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from fairseq_ot.corpora.files.columns import Row
from fairseq_ot.corpora.sources.source import Source

LANGUAGES = ("de", "en")
SIZES = {"train": 10_000, "valid": 500, "test": 500}
_SEED = 2020

# German, gender, English. A bar parts the usual translation from the rarer one.
_PEOPLE = (
    ("Mann", "m", "man"),
    ("Lehrer", "m", "teacher"),
    ("Koch", "m", "cook|chef"),
    ("Arzt", "m", "doctor"),
    ("Frau", "f", "woman"),
    ("Tante", "f", "aunt"),
    ("Königin", "f", "queen"),
    ("Kind", "n", "child|kid"),
    ("Mädchen", "n", "girl"),
)
_THINGS = (
    ("Tisch", "m", "table"),
    ("Schlüssel", "m", "key"),
    ("Mantel", "m", "coat"),
    ("Koffer", "m", "suitcase"),
    ("Lampe", "f", "lamp"),
    ("Tasche", "f", "bag"),
    ("Flasche", "f", "bottle"),
    ("Buch", "n", "book"),
    ("Bild", "n", "picture|painting"),
    ("Fahrrad", "n", "bicycle|bike"),
)
_ADJECTIVES = (
    ("klein", "small|little"),
    ("groß", "big|large"),
    ("neu", "new"),
    ("müd", "tired"),
    ("schön", "beautiful"),
    ("rot", "red"),
    ("jung", "young"),
)
_NOT_FOR_THINGS = ("müd", "jung")
_NOT_FOR_PEOPLE = ("rot",)
# Third person singular, participle and infinitive, in German and in English.
_VERBS = (
    ("kauft gekauft kaufen", "buys bought buy"),
    ("verkauft verkauft verkaufen", "sells sold sell"),
    ("sieht gesehen sehen", "sees seen see"),
    ("findet gefunden finden", "finds found find"),
    ("trägt getragen tragen", "carries carried carry"),
    ("versteckt versteckt verstecken", "hides hidden hide"),
    ("malt gemalt malen", "paints painted paint"),
    ("repariert repariert reparieren", "repairs repaired repair"),
)
_PRONOUNS = (("er", "he"), ("sie", "she"), ("niemand", "nobody"), ("jemand", "someone|somebody"))
_MODALS = (("muss", "must"), ("kann", "can"), ("will", "wants to"), ("wird", "will"))
_TIMES = (("heute", "today"), ("jetzt", "now"), ("am Montag", "on Monday"))
_PLACES = (
    ("im Garten", "in the garden"),
    ("in der Küche", "in the kitchen"),
    ("auf dem Markt", "at the market"),
    ("zu Hause", "at home"),
)
_CONJUNCTIONS = (("weil", "because"), ("obwohl", "although"), ("wenn", "if|when"))
# By gender and case: the definite and the indefinite article, each with its adjective ending.
_ARTICLES = {
    ("m", "subject"): (("der", "e"), ("ein", "er")),
    ("m", "object"): (("den", "en"), ("einen", "en")),
    ("f", "subject"): (("die", "e"), ("eine", "e")),
    ("f", "object"): (("die", "e"), ("eine", "e")),
    ("n", "subject"): (("das", "e"), ("ein", "es")),
    ("n", "object"): (("das", "e"), ("ein", "es")),
}


@dataclass(frozen=True)
class _Phrase:
    de: str = ""
    en: str = ""


@dataclass(frozen=True)
class _Clause:
    subject: _Phrase
    finite: _Phrase
    nonfinite: _Phrase
    thing: _Phrase
    time: _Phrase
    place: _Phrase

    def subject_first(self) -> _Phrase:
        middle = f"{self.time.de} {self._rest_de()}"
        return _Phrase(f"{self.subject.de} {self.finite.de} {middle}", self._english(self.time))

    def time_first(self) -> _Phrase:
        german = f"{self.time.de} {self.finite.de} {self.subject.de} {self._rest_de()}"
        return _Phrase(german, f"{self.time.en} {self._english(_Phrase())}")

    def verb_first(self) -> _Phrase:
        german = f"{self.finite.de} {self.subject.de} {self.time.de} {self._rest_de()}"
        return _Phrase(german, self._english(self.time))

    def verb_last(self) -> _Phrase:
        german = f"{self.subject.de} {self.time.de} {self._rest_de()} {self.finite.de}"
        return _Phrase(german, self._english(self.time))

    def _rest_de(self) -> str:
        return f"{self.place.de} {self.thing.de} {self.nonfinite.de}"

    def _english(self, time: _Phrase) -> str:
        parts = (self.subject, self.finite, self.nonfinite, self.thing, self.place, time)
        return " ".join(part.en for part in parts)


class Synthetic(Source):
    def __init__(self, split: str, languages: Row) -> None:
        super().__init__([])
        self._split = split
        self._step = 1 if languages == LANGUAGES else -1

    def __iter__(self) -> Iterator[Row]:
        return (row[:: self._step] for row in generate()[self._split])


@cache
def generate() -> dict[str, list[Row]]:
    """Tokenized (German, English) pairs by split: always the same, and no German sentence twice."""
    rng = random.Random(_SEED)
    pairs: dict[str, str] = {}
    while len(pairs) < sum(SIZES.values()):
        sentence = _sentence(rng)
        pairs.setdefault(_finish(sentence.de), _finish(sentence.en))
    # Short sentences run out first. Shuffling gives every split the same mix of lengths.
    rows: list[Row] = list(pairs.items())
    rng.shuffle(rows)
    return {split: [rows.pop() for _ in range(size)] for split, size in SIZES.items()}


def _sentence(rng: random.Random) -> _Phrase:
    if rng.random() < 0.7:
        clause = _clause(rng, detail=0.45)
        fronted = clause.time.de and rng.random() < 0.6
        return clause.time_first() if fronted else clause.subject_first()
    main, minor = _clause(rng, detail=0.08), _clause(rng, detail=0.08).verb_last()
    link = _pick(rng, _CONJUNCTIONS)
    if rng.random() < 0.7:
        first = main.subject_first()
        return _Phrase(f"{first.de} , {link.de} {minor.de}", f"{first.en} {link.en} {minor.en}")
    last = main.verb_first()
    return _Phrase(f"{link.de} {minor.de} , {last.de}", f"{link.en} {minor.en} , {last.en}")


def _clause(rng: random.Random, detail: float) -> _Clause:
    """`detail` is the chance of each optional word."""
    german, english = (forms.split() for forms in rng.choice(_VERBS))
    present, participle, infinitive = map(_Phrase, german, english)
    finite, nonfinite = rng.choice(
        (
            (present, _Phrase()),
            (_Phrase("hat", "has"), participle),
            (_pick(rng, _MODALS), infinitive),
        )
    )
    named = rng.random() < 0.5 + detail / 2
    return _Clause(
        subject=_noun_phrase(rng, "subject", detail) if named else _pick(rng, _PRONOUNS),
        finite=finite,
        nonfinite=nonfinite,
        thing=_noun_phrase(rng, "object", detail),
        time=_pick(rng, _TIMES) if rng.random() < detail else _Phrase(),
        place=_pick(rng, _PLACES) if rng.random() < detail else _Phrase(),
    )


def _noun_phrase(rng: random.Random, case: str, detail: float) -> _Phrase:
    nouns, unfit = (_PEOPLE, _NOT_FOR_PEOPLE) if case == "subject" else (_THINGS, _NOT_FOR_THINGS)
    german, gender, translations = rng.choice(nouns)
    english = _translate(rng, translations)
    definite = rng.random() < 0.6
    article, ending = _ARTICLES[gender, case][0 if definite else 1]
    if rng.random() < detail:
        adjective = _pick(rng, tuple(entry for entry in _ADJECTIVES if entry[0] not in unfit))
        german, english = f"{adjective.de}{ending} {german}", f"{adjective.en} {english}"
    english_article = "the" if definite else "an" if english[0] in "aeiou" else "a"
    return _Phrase(f"{article} {german}", f"{english_article} {english}")


def _pick(rng: random.Random, entries: tuple[tuple[str, str], ...]) -> _Phrase:
    german, translations = rng.choice(entries)
    return _Phrase(german, _translate(rng, translations))


def _translate(rng: random.Random, translations: str) -> str:
    usual, _, rare = translations.partition("|")
    return rare if rare and rng.random() < 0.3 else usual


def _finish(words: str) -> str:
    text = " ".join([*words.split(), "."])
    return text[0].upper() + text[1:]
