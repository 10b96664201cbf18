import pytest

from sact_mm.apis import FewShotInferencer
from tests.recordings import FPS, TAUGHT, ranges, record


@pytest.fixture(scope="session")
def fitted(steps_config):
    """A step model of waving and dipping. Tests must not change it."""
    return FewShotInferencer(steps_config).fit(ranges(*(record(TAUGHT, seed) for seed in range(3))), fps=FPS)
