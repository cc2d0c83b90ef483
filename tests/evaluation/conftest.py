import random

import pytest


@pytest.fixture(scope="session")
def noisy_copy():
    """Make a system of known quality: the sentences with a share of their words replaced."""

    def copy(sentences, share, seed):
        draw = random.Random(seed).random
        return [" ".join("zz" if draw() < share else w for w in s.split()) for s in sentences]

    return copy


@pytest.fixture(scope="session")
def references():
    generator = random.Random(0)
    words = [a + b + c for a in "bdkmt" for b in "aeiou" for c in "lnr"]
    return [" ".join(generator.choices(words, k=generator.randint(3, 30))) for _ in range(200)]
