"""The fast forms equal the loops of ``references`` in float64, and hold the methods' properties."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sact_mm.models import Features, SCAHead, TMixer, TRXHead
from sact_mm.models.heads.bimhm import hausdorff_cost
from sact_mm.models.heads.otam import alignment_cost
from tests import references
from tests.test_heads import DIM, FRAMES, features, make

LABELS = torch.tensor([1, 0, 1, 2])
MATRIX = torch.tensor([[0.1, 0.5, 0.9], [0.6, 0.2, 0.7], [0.8, 0.3, 0.4]], dtype=torch.float64)
seeds = given(seed=st.integers(0, 999))


def logits(head, clips, labels=LABELS):
    embeddings = head.embed(clips)
    return head.match(embeddings[len(labels) :], embeddings[: len(labels)], labels)


def looped(reference, head, clips):
    classes = [list(clips[:4][label == LABELS]) for label in range(3)]
    return torch.tensor([[reference(head, query, own) for own in classes] for query in clips[4:]], dtype=torch.float64)


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "options", "reference", "field"),
    [
        ("SCAHead", {}, references.sca, "tokens"),
        ("SCAHead", {"distance": "frame_mean", "query_chunk": 1}, references.sca, "tokens"),
        ("SCAHead", {"cpe": False}, references.sca, "tokens"),
        ("PNHead", {}, references.pn, "pooled"),
        ("PNHead", {"distance": "cosine"}, references.pn, "pooled"),
        ("OTAMHead", {}, references.otam, "pooled"),
        ("BiMHMHead", {}, references.bimhm, "pooled"),
        ("BiMHMHead", {"average_support": False}, references.bimhm, "pooled"),
        ("TRXHead", {}, references.trx, "pooled"),
        ("STRMHead", {}, references.strm, "tokens"),
    ],
)
def test_a_head_equals_its_loops(name, options, reference, field):
    head, clips = make(name, **options), features(6, side=7 if name == "STRMHead" else 3)
    # The positional table is rounded to float32 when it is built.
    tolerance = 1e-6 if name in ("TRXHead", "STRMHead") else 1e-10
    assert_close(logits(head, clips), looped(reference, head, getattr(clips, field)), rtol=tolerance, atol=tolerance)


@torch.no_grad()
def test_strm_has_a_loss_for_each_of_its_two_logits():
    head, clips, truth = make("STRMHead"), features(5, side=4), torch.tensor([2])
    main, similarity = looped(references.strm_parts, head, clips.tokens).unbind(-1)
    expected = -main.log_softmax(1)[0, 2] - 0.1 * similarity.log_softmax(1)[0, 2]
    embeddings = head.embed(clips)
    assert_close(head.loss(embeddings[4:], embeddings[:4], LABELS, truth), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("labels", [LABELS, torch.tensor([2, 0, 1])])
def test_motion_ridge_equals_refitting_without_each_clip(labels):
    clips = features(6)
    assert_close(logits(make("MotionRidgeHead"), clips, labels), references.ridge(*clips, labels))


def test_motion_ridge_is_finite_on_still_clips():
    clips = Features(*(each[:, :1].expand_as(each).float() for each in features(6)))
    assert logits(make("MotionRidgeHead"), clips).isfinite().all()


@torch.no_grad()
@pytest.mark.parametrize(("reduce_frames", "frames"), [(True, 2), (False, 4)])
def test_tmixer_equals_its_loops(reduce_frames, frames):
    neck, clips = TMixer(DIM, FRAMES, reduce_frames=reduce_frames).double(), features(2)
    assert neck(clips).tokens.shape == (2, frames, 3, 3, DIM)
    assert_close(neck(clips).tokens, torch.stack([references.tmixer(neck, clip) for clip in clips.tokens]))


def test_known_values():
    assert alignment_cost(MATRIX, 0.1).item() == pytest.approx(0.687841, abs=1e-6)
    assert alignment_cost(MATRIX.T, 0.1).item() == pytest.approx(0.508069, abs=1e-6)
    assert alignment_cost(torch.zeros(8, 8), 0.1).item() == pytest.approx(-0.843555, abs=1e-6)
    assert hausdorff_cost(MATRIX).item() == pytest.approx(1.3)


def test_otam_does_not_underflow_on_distant_clips():
    far = torch.full((8, 8), 2.0)
    assert alignment_cost(far, 0.1).item() == pytest.approx(references.otam_path(far.tolist()), rel=1e-5)


def test_parameter_counts():
    with torch.device("meta"):
        sact = torch.nn.ModuleList([TMixer(2048, 8), SCAHead(2048, 4)])
    assert sum(weight.numel() for weight in sact.parameters()) == 21_529_288
    assert sum(weight.numel() for weight in TRXHead(2048, 8).parameters()) == 23_602_176


@torch.no_grad()
def test_attention_is_that_of_the_loops_and_sums_to_one():
    head, clips = make("SCAHead"), features(5)
    embeddings = head.embed(clips)
    weights = head.attention(embeddings[4:], embeddings[:4], LABELS)
    assert_close(weights.sum((-2, -1)), torch.ones(1, 3, FRAMES, 9).double())
    assert not weights[:, 0, :, :, 1].any()
    x = [references.with_cpe(head, clip) for clip in clips.tokens]
    assert_close(weights[0, 1, 2, 5].flatten(), references.attend(head.cross, x[4][2, 5], [*x[0][2], *x[2][2]])[0])


@pytest.mark.parametrize("name", ["TRXHead", "STRMHead"])
def test_attention_over_tuples_sums_to_one(name):
    head = make(name)
    embeddings = head.embed(features(5))
    weights = head.attention(embeddings[4:], embeddings[:4], LABELS)
    pairs = weights[0] if name == "TRXHead" else weights
    assert_close(pairs.sum((-2, -1)), torch.ones(1, 3, 6).double())


@seeds
def test_the_frame_mean_distance_is_the_smaller_and_equal_for_one_frame(seed):
    torch.manual_seed(seed)
    head, other, clips = make("SCAHead"), make("SCAHead", distance="frame_mean"), features(6)
    other.load_state_dict(head.state_dict())
    assert (logits(other, clips) >= logits(head, clips)).all()
    single = Features(*(each[:, :1] for each in clips))
    assert_close(logits(other, single), logits(head, single))


@seeds
def test_without_cpe_the_place_of_patches_does_not_count(seed):
    torch.manual_seed(seed)
    neck, head, clips = TMixer(DIM, FRAMES).double(), make("SCAHead", cpe=False), features(6)
    moved = torch.stack([clip.flatten(1, 2)[:, torch.randperm(9)].view_as(clip) for clip in clips.tokens])
    assert_close(logits(head, neck(clips._replace(tokens=moved))), logits(head, neck(clips)))


@seeds
def test_repeating_every_support_clip_changes_nothing(seed):
    torch.manual_seed(seed)
    head, clips = make("SCAHead"), features(6)
    twice = Features(*(torch.cat([each[:4], each]) for each in clips))
    assert_close(logits(head, twice, LABELS.repeat(2)), logits(head, clips))
