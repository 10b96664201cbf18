from functools import partial

import pytest

from sact_mm.apis import FewShotInferencer
from tests.bars import clip
from tests.classify.outputs.helpers import NASTY
from tests.helpers import tool


@pytest.fixture(scope="session")
def saved(frozen_config, tmp_path_factory):
    """A classifier of red bars, under a name that is hard to print, and blue ones."""
    path = tmp_path_factory.mktemp("saved") / "bars.safetensors"
    clips = {name: [clip(colour, at, 25) for at in range(4)] for colour, name in (("red", NASTY), ("blue", "blue"))}
    FewShotInferencer(frozen_config).fit(clips).save(path)
    return path


@pytest.fixture
def classify(saved):
    return partial(tool, "classify", saved)
