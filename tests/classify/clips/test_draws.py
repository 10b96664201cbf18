"""How the benchmark of recognition divides clips into examples and queries."""

from itertools import product

import pytest

from benchmarks.recognition import Clips
from sact_mm.errors import UserError


@pytest.fixture
def root(tmp_path):
    """Two classes of eight clips. Drawing reads none of them."""
    for name, number in product(("serve", "smash"), range(8)):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / f"{number}.mp4").write_bytes(b"video")
    return tmp_path


def test_listed_queries_are_the_only_queries_and_never_examples(root):
    listed = ["serve/6.mp4", "serve/7.mp4", "smash/7.mp4"]
    (root / "queries.txt").write_text("\n".join(listed))
    clips = Clips(root, None)
    for seed in range(10):
        examples, queries = clips.draw(5, seed)
        assert [clips.paths[at] for at in queries] == [root / name for name in listed]
        assert len(examples) == 10 and not set(examples) & set(queries)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("serve/7.mp4 smash/9.mp4", "9.mp4, which is not one of the clips"),
        ("serve/7.mp4", "'smash' has fewer"),
        ("serve/4.mp4 serve/5.mp4 serve/6.mp4 serve/7.mp4 smash/7.mp4", "'serve' has fewer"),
    ],
)
def test_a_list_of_queries_that_does_not_fit_is_refused(root, listed, message):
    (root / "queries.txt").write_text(listed.replace(" ", "\n"))
    with pytest.raises(UserError, match=message):
        Clips(root, None)
