"""The named corpora: their files, where those are published, and their sizes."""

from dataclasses import dataclass, field

Layout = tuple[str, ...]
"""One file for each of the corpus's languages, as its release names them."""

# The files of each first mirror that reach 1 MB, as their publishers or other loaders report them.
# That of emnlp_news.txt is worked out from a sample.
_MEGABYTES = {
    "de-en.tgz": 20,
    "train.en": 14,
    "train.vi": 18,
    "training-parallel-europarl-v7.tgz": 658,
    "training-parallel-commoncrawl.tgz": 918,
    "training-parallel-nc-v9.tgz": 80,
    "training-parallel-nc-v11.tgz": 75,
    "dev.tgz": 39,
    "ggw_data.zip": 578,
    "emnlp_news.txt": 36,
    "test_emnlp.txt": 2,
}


@dataclass(frozen=True)
class Conventions:
    """How a corpus is written, and how it is customarily tokenized."""

    # The release is tokenized already, so it is never tokenized again.
    tokenized: bool = False
    # Moses also normalises punctuation and splits at hyphens.
    aggressive: bool = False
    # The word that stands for a rare one.
    unknown: str = "<unk>"
    # The model's tokens hold Moses's escapes, such as &apos;.
    escaped: bool = False
    # Moses is told `en` for `eng` or `en-GB`. Version 0.1.0 gave it the side's name as it was.
    standard_codes: bool = False
    # The vocabulary has no token for the mark between sentences, which is then cut like any text.
    spells_marks: bool = False


@dataclass(frozen=True)
class Remote:
    """A published file. `checksum` is ALGORITHM:DIGEST, as `download.matches` reads it."""

    url: str
    checksum: str
    saved_as: str | None = None
    # False where the checksum comes from one unconfirmed report: a mismatch then only warns.
    confirmed: bool = True
    # A withdrawn file is never asked for, but a copy that the user has is read.
    withdrawn: bool = False

    @property
    def name(self) -> str:
        return self.saved_as or self.url.rpartition("/")[2]

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return _MEGABYTES.get(self.name, 0) * 10**6


@dataclass(frozen=True)
class Part:
    """A stretch of one split: its layouts and its mirrors, each in order of preference.

    A mirror is one archive, or the layout's files themselves.
    """

    layouts: tuple[Layout, ...]
    mirrors: tuple[tuple[Remote, ...], ...]


@dataclass(frozen=True)
class Corpus:
    """`sizes` counts examples before any is held out or dropped."""

    name: str
    languages: tuple[str, ...]
    splits: dict[str, tuple[Part, ...]]
    sizes: dict[str, int]
    conventions: Conventions = field(default_factory=Conventions)
    hold_out_every: int = 0
    # How far off, as a share, the published count of training examples may be.
    slack: float = 0.0
    # The mean size of an example's text, measured on a sample.
    example_bytes: int = 0

    @property
    def family(self) -> str:
        """What the name of a folder of these files is likely to hold."""
        return {"wmt14": "wmt", "wmt16": "wmt", "emnlp2017_news": "emnlp"}.get(self.name, self.name)


def _layout(pattern: str, languages: tuple[str, ...] = ("de", "en")) -> Layout:
    return tuple(pattern.format(code) for code in languages)


def _iwslt14() -> Corpus:
    archive = Remote(
        "http://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz",
        "git:aa8c3f40f8836f1d43701448f94fe7e230082b4c",
        confirmed=False,
    )

    def part(pattern: str) -> Part:
        return Part((_layout(f"de-en/{pattern}"),), ((archive,),))

    talks = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
    splits = {
        "train": (part("train.tags.de-en.{}"),),
        "test": tuple(part(f"IWSLT14.{talk}.de-en.{{}}.xml") for talk in talks),
    }
    sizes = {"train": 174_443, "test": 6750}
    return Corpus("iwslt14", ("de", "en"), splits, sizes, hold_out_every=23, example_bytes=175)


def _iwslt15() -> Corpus:
    stanford = "https://nlp.stanford.edu/projects/nmt/data/iwslt15.en-vi"
    github = "https://github.com/stefan-it/nmt-en-vi/raw/93193ddf269449c98495e3455b2bb261b4851234"

    def part(stem: str, english: str, vietnamese: str, archive: str, blob: str) -> tuple[Part]:
        files = (
            Remote(f"{stanford}/{stem}.en", f"sha256:{english}"),
            Remote(f"{stanford}/{stem}.vi", f"sha256:{vietnamese}"),
        )
        mirror = (Remote(f"{github}/data/{archive}", f"git:{blob}"),)
        return (Part((_layout(f"{stem}.{{}}", ("en", "vi")),), (files, mirror)),)

    splits: dict[str, tuple[Part, ...]] = {
        "train": part(
            "train",
            "c26dfeed74b6bf3752f5ca552f2412456f0de153f7c804df8717931fb3a5c78a",
            "707206edf2dc0280273952c7b70544ea8a1363aa69aaeb9d70514b888dc3067d",
            "train-en-vi.tgz",
            "76ce2671526e0b05a9422020820e656b6e2a1472",
        ),
        "valid": part(
            "tst2012",
            "b8fbcd0d4199d41276421d1f7228298df67dd9e2c5c134c2ee8cdf3ec27801e2",
            "01004078b3f36b0c46e81b65fc6851230b3c823405c76d1d82ef3b786b512ff0",
            "dev-2012-en-vi.tgz",
            "cd22909b078747a13aeed7fb134de8d5ad7c5151",
        ),
        "test": part(
            "tst2013",
            "3860ce60bc5b85d96cc2d3d580cf1bc9d62440e939c1b964676d3607c4e8f1df",
            "29af16842808da2812b8fd4d47fc05d082ba870e60ab7755090ad04b380994cd",
            "test-2013-en-vi.tgz",
            "39b3722a15dbf07e9a112be4051b2884b1bb0f3f",
        ),
    }
    sizes = {"train": 133_317, "valid": 1553, "test": 1268}
    return Corpus(
        "iwslt15", ("en", "vi"), splits, sizes, Conventions(tokenized=True), example_bytes=238
    )


def _wmt_mirrors(url: str, tgz: str, hub_path: str, zipped: str) -> tuple[tuple[Remote, ...], ...]:
    """statmt.org's .tgz and the Hugging Face hub's .zip, with their SHA-256 digests."""
    name = url.rpartition("/")[2].replace(".tgz", ".zip")
    hub = f"https://huggingface.co/datasets/wmt/{hub_path}/{name}"
    return (Remote(url, f"sha256:{tgz}"),), (Remote(hub, f"sha256:{zipped}"),)


# The counts are those of another loader, which may leave out pairs with an empty side.
_WMT_SLACK = 0.01
_WMT_BYTES = 267
_EUROPARL = Part(
    (_layout("training/europarl-v7.de-en.{}"),),
    _wmt_mirrors(
        "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
        "wmt13/resolve/main-zip",
        "5b2d8b32c2396da739b4e731871c597fcc6e75729becd74619d0712eecf7770e",
    ),
)
_COMMON_CRAWL = Part(
    (_layout("commoncrawl.de-en.{}"),),
    _wmt_mirrors(
        "http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
        "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
        "wmt13/resolve/main-zip",
        "5ffe980072ea29adfd84568d099bea366d9f72772b988e670794ae851b4e5627",
    ),
)


def _wmt14() -> Corpus:
    news = Part(
        (_layout("training/news-commentary-v9.de-en.{}"),),
        _wmt_mirrors(
            "http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz",
            "cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
            "wmt14/resolve/main-zip",
            "ce199f93ec56ff480137ba29f0819f9a22e70d88be6d7458f112303d67d623d5",
        ),
    )
    archive = Remote(
        "https://statmt.org/wmt14/test-full.tgz", "md5:a8cd784e006feb32ac6f3d9ec7eb389a"
    )
    sgml = ("test-full/newstest2014-deen-ref.de.sgm", "test-full/newstest2014-deen-src.en.sgm")
    test = Part((sgml, _layout("newstest2014.{}")), ((archive,),))
    splits = {"train": (_EUROPARL, _COMMON_CRAWL, news), "test": (test,)}
    sizes = {"train": 4_508_785, "test": 3003}
    return Corpus(
        "wmt14",
        ("de", "en"),
        splits,
        sizes,
        Conventions(aggressive=True),
        100,
        _WMT_SLACK,
        _WMT_BYTES,
    )


def _wmt16() -> Corpus:
    news = Part(
        (_layout("training-parallel-nc-v11/news-commentary-v11.de-en.{}"),),
        _wmt_mirrors(
            "http://data.statmt.org/wmt16/translation-task/training-parallel-nc-v11.tgz",
            "cfe8ab047e05043476e498ee765c98e939c7b7d6d294e856344c84476b619d6a",
            "wmt16/resolve/main-zip/translation-task",
            "8e8b063120c37511a6207b7a4bda9a981efc7df7e1e3c319cfaba774a762af34",
        ),
    )
    dev = _wmt_mirrors(
        "http://data.statmt.org/wmt19/translation-task/dev.tgz",
        "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
        "wmt19/resolve/main-zip/translation-task",
        "d796e363740fdc4261aa6f5a3d2f8223e3adaee7d737b7724863325b8956dfd1",
    )
    valid = (_layout("dev/newstest2013.{}"), _layout("newstest2013-src.{}.sgm"))
    test = (
        ("dev/newstest2015-deen-src.de.sgm", "dev/newstest2015-deen-ref.en.sgm"),
        ("newstest2015-ende-ref.de.sgm", "newstest2015-ende-src.en.sgm"),
        _layout("newstest2015.{}"),
    )
    splits = {
        "train": (_EUROPARL, _COMMON_CRAWL, news),
        "valid": (Part(valid, dev),),
        "test": (Part(test, dev),),
    }
    sizes = {"train": 4_548_885, "valid": 3000, "test": 2169}
    return Corpus("wmt16", ("de", "en"), splits, sizes, slack=_WMT_SLACK, example_bytes=_WMT_BYTES)


def _gigaword() -> Corpus:
    drive = "https://drive.google.com/uc?id="
    unilm = Remote(
        f"{drive}1USoQ8lJgN8kAWnUnRrupMGrPMLlDVqlV",
        "sha256:bc0c4a2e1aa19cf2123688b87bc2d778c0d8fc24a4090e3c10a27c5faa1b898b",
        "ggw_data.zip",
    )
    harvard = Remote(
        f"{drive}0B6N7tANPyVeBNmlSX19Ld2xDU1E",
        "sha256:ffa257f32de233bfc832e9e5e3910cb72f4023b37a86af8fee87b344baeb8a4a",
        "summary.tar.gz",
        withdrawn=True,
    )

    def part(stem: str, harvard_layout: Layout) -> tuple[Part, ...]:
        unilm_layout = _layout(f"org_data/{stem}.{{}}.txt", ("src", "tgt"))
        return (Part((unilm_layout, harvard_layout), ((unilm,), (harvard,))),)

    splits = {
        "train": part("train", _layout("train/train.{}.txt", ("article", "title"))),
        "valid": part("dev", _layout("train/valid.{}.filter.txt", ("article", "title"))),
        "test": part("test", ("Giga/input.txt", "Giga/task1_ref0.txt")),
    }
    sizes = {"train": 3_803_957, "valid": 189_651, "test": 1951}
    conventions = Conventions(tokenized=True, unknown="UNK")
    return Corpus("gigaword", ("en", "en"), splits, sizes, conventions, example_bytes=230)


def _multi30k() -> Corpus:
    commit = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
    folder = f"https://raw.githubusercontent.com/multi30k/dataset/{commit}/data/task1/raw"

    def part(stem: str, german: str, english: str) -> tuple[Part, ...]:
        files = (
            Remote(f"{folder}/{stem}.de.gz", f"gunzip-sha256:{german}"),
            Remote(f"{folder}/{stem}.en.gz", f"gunzip-sha256:{english}"),
        )
        return (Part((_layout(f"raw/{stem}.{{}}"),), (files,)),)

    splits = {
        "train": part(
            "train",
            "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
            "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
        ),
        "valid": part(
            "val",
            "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
            "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
        ),
        "test": part(
            "test_2016_flickr",
            "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
            "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
        ),
    }
    sizes = {"train": 29_000, "valid": 1014, "test": 1000}
    return Corpus("multi30k", ("de", "en"), splits, sizes, example_bytes=135)


def _emnlp2017_news() -> Corpus:
    commit = "3104e22ac75f3cc2070da2bf5e2da6d2bef149ad"

    def part(path: str, checksum: str) -> tuple[Part, ...]:
        remote = Remote(
            f"https://raw.githubusercontent.com/geek-ai/Texygen/{commit}/{path}", checksum
        )
        return (Part(((path,),), ((remote,),)),)

    splits = {
        "train": part("data/emnlp_news.txt", "git:538653e5f946b6f76e2b729c5aaa7507152354a3"),
        "test": part(
            "data/testdata/test_emnlp.txt",
            "sha256:03c646d08f766f4140443db4419b1f0ee292bc0db514208873e9f2e166b95bd2",
        ),
    }
    sizes = {"train": 270_000, "test": 10_000}
    conventions = Conventions(tokenized=True)
    return Corpus(
        "emnlp2017_news", ("en",), splits, sizes, conventions, 25, 0.05, example_bytes=135
    )


CORPORA = {
    corpus.name: corpus
    for corpus in (
        _iwslt14(),
        _iwslt15(),
        _wmt14(),
        _wmt16(),
        _gigaword(),
        _multi30k(),
        _emnlp2017_news(),
    )
}
