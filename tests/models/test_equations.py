"""The fast forms equal the loops of ``references`` in float64, and hold the methods' properties."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sact_mm.errors import UserError
from sact_mm.models import CLIPFSARHead, Features, HyRSMHead, MoLoHead, SCAHead, TMixer, TRXHead
from sact_mm.models.features import TrainingClips
from sact_mm.models.heads.bimhm import hausdorff_cost
from sact_mm.models.heads.otam import alignment_cost
from sact_mm.models.heads.strm import max_pool
from sact_mm.models.layers import scaled_positions
from tests import references
from tests.models.small_parts import CLASSES, DIM, FRAMES, episode, features, make, name_rows, named, perturbed

LABELS = torch.tensor([1, 0, 1, 2])
MATRIX = torch.tensor([[0.1, 0.5, 0.9], [0.6, 0.2, 0.7], [0.8, 0.3, 0.4]], dtype=torch.float64)
seeds = given(seed=st.integers(0, 9))


def logits(head, clips, labels=LABELS):
    return head.match(*episode(head, clips, labels))


def classes(clips):
    return [list(clips[:4][label == LABELS]) for label in range(3)]


def looped(reference, head, clips):
    scores = [[reference(head, query, own) for own in classes(clips)] for query in clips[4:]]
    return torch.tensor(scores, dtype=torch.float64)


def training_clips(head, clips, pixels=None):
    """Three clips, of which two are queries."""
    std = torch.tensor([50.0, 60.0, 70.0]).double()
    return TrainingClips(head.embed(clips), clips, torch.tensor([4, 1, 4]), pixels, std, 2)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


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
        ("D2STHead", {}, references.d2st, "pooled"),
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
@pytest.mark.parametrize(
    ("name", "options", "reference", "field"),
    [
        ("HyRSMHead", {}, references.hyrsm, "pooled"),
        ("MoLoHead", {}, references.molo, "tokens"),
        ("CLIPFSARHead", {}, references.clipfsar, "pooled"),
        ("CLIPFSARHead", {"name_weight": 0.9}, references.clipfsar, "pooled"),
    ],
)
def test_a_head_equals_its_loops_over_the_episode(name, options, reference, field):
    head, clips = make(name, **options), features(6, side=2)
    inputs = getattr(clips, field)
    names = [name_rows(CLASSES[:3])] if head.uses_names else []
    expected = [reference(head, query, classes(inputs), *names) for query in inputs[4:]]
    assert_close(logits(head, clips), torch.tensor(expected, dtype=torch.float64), rtol=1e-6, atol=1e-6)


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("HyRSMHead", lambda head, _, frames: references.hyrsm_frames(head, frames)),
        ("MoLoHead", lambda head, tokens, _: [sum(each.mean(0) for each in references.molo_streams(head, tokens))]),
        ("D2STHead", lambda head, _, frames: [frames.mean(0)]),
        ("CLIPFSARHead", lambda head, _, frames: [frames.mean(0)]),
    ],
)
def test_the_class_loss_is_a_mean_over_rows_for_each_query(name, rows):
    head, clips = make(name, **{"reconstruction_weight": 0} if name == "MoLoHead" else {}), features(3, side=2)

    def scores(row):
        if head.uses_names:
            return [head.temperature * references.cos(row, text) for text in name_rows(CLASSES)]
        return references.linear(head.classifier, row)

    clip_rows = zip((rows(head, *clip) for clip in zip(*clips, strict=True)), [4, 1, 4], strict=True)
    mean = references.mean([references.cross_entropy(scores(row), truth) for own, truth in clip_rows for row in own])
    assert head.clip_losses(training_clips(head, clips)) == {"loss_class": pytest.approx(2 * 0.5 * mean)}


@torch.no_grad()
def test_molos_contrast_equals_its_loops():
    head, clips = make("MoLoHead"), features(5, side=2)
    query, own = clips.tokens[4], classes(clips.tokens)
    assert head.loss(*episode(head, clips, LABELS), torch.tensor([2])) == {
        "loss_match": pytest.approx(references.cross_entropy(references.molo(head, query, own), 2)),
        "loss_contrast": pytest.approx(0.05 * references.molo_contrast(head, query, own, 2)),
    }


@torch.no_grad()
def test_molo_reconstructs_the_differences_of_normalised_frames():
    head, clips = make("MoLoHead").train(), features(3, side=2)
    whole = training_clips(head, clips, torch.randint(256, (3, FRAMES, 64, 64, 3), dtype=torch.uint8))
    x = torch.stack([m for clip in clips.tokens for m in references.molo_maps(head, clip)]).movedim(-1, 1)
    for stage, factor in zip(head.decoder.stages, (2, 4, 4), strict=True):
        x = stage(F.interpolate(x, scale_factor=factor, mode="bilinear", align_corners=True))
    images = (whole.pixels.double() - 120) / whole.pixel_std
    error = (head.decoder.out(x).movedim(1, -1) - (images[:, 1:] - images[:, :-1]).flatten(0, 1)).square().mean()
    assert_close(head.clip_losses(whole)["loss_reconstruction"], 2 * 0.2 * error)
    with pytest.raises(UserError, match="reconstruction_weight=0"):
        head.clip_losses(training_clips(head, clips))


@torch.no_grad()
def test_a_class_name_changes_only_its_own_logit():
    head, clips = make("CLIPFSARHead"), features(6)
    query, support, _ = episode(head, clips, LABELS)
    renamed = head.match(query, named(head, support, LABELS, [CLASSES[0], "wave", CLASSES[2]]), LABELS)
    assert (renamed != logits(head, clips)).tolist() == [[False, True, False]] * 2


@torch.no_grad()
@pytest.mark.parametrize("amplitude", [0, 1])
def test_hyrsm_sees_the_order_of_frames_only_through_its_positions(amplitude):
    head, clips, labels = make("HyRSMHead", position_amplitude=amplitude), features(5), torch.arange(3)
    moved = clips._replace(pooled=torch.stack([clip[torch.randperm(FRAMES)] for clip in clips.pooled]))
    assert logits(head, moved, labels).allclose(logits(head, clips, labels)) == (not amplitude)


@torch.no_grad()
@pytest.mark.parametrize(
    ("name", "options", "cost"),
    [
        ("OTAMHead", {}, lambda d: alignment_cost(d, 0.1) + alignment_cost(d.mT, 0.1)),
        ("CLIPFSARHead", {}, lambda d: alignment_cost(d, 0.5) + alignment_cost(d.mT, 0.5)),
        ("BiMHMHead", {"average_support": False}, hausdorff_cost),
        ("D2STHead", {}, hausdorff_cost),
        ("HyRSMHead", {}, hausdorff_cost),
        ("MoLoHead", {}, hausdorff_cost),
    ],
)
def test_the_alignment_holds_the_cosines_that_are_scored_with_query_frames_as_rows(name, options, cost):
    head, clips, labels = make(name, **options), features(5), torch.tensor([2, 0, 1])
    with mock.patch.dict("sact_mm.models.heads.molo.STREAM_WEIGHTS", motion=0):
        assert_close(-cost(1 - head.alignment(*episode(head, clips, labels))), logits(head, clips, labels))
    if not count(head) or name == "D2STHead":
        expected = references.cos(clips.pooled[4, 1], clips.pooled[0, 3], head.eps)
        assert_close(head.alignment(*episode(head, clips, labels))[1, 2, 1, 3], expected)


@torch.no_grad()
def test_pn_on_the_patch_mean_ignores_the_class_token():
    head, clips = make("PNHead", patch_mean=True), features(6)
    assert head.uses_tokens
    assert_close(logits(head, clips), looped(references.pn, head, clips.tokens.mean((2, 3))))


@given(rows=st.integers(1, 16), cols=st.integers(1, 16))
def test_strm_pools_as_torch_does_without_its_unrepeatable_gradient(rows, cols):
    tokens = torch.randn(2, rows, cols, 3, requires_grad=True)
    ours, theirs = max_pool(tokens), F.adaptive_max_pool2d(tokens.movedim(-1, 1), 4).movedim(1, -1)
    upstream = torch.randn_like(ours)
    assert ours.equal(theirs)
    assert_close(*(torch.autograd.grad(each, tokens, upstream) for each in (ours, theirs)))
    with mock.patch.object(F, "adaptive_max_pool2d", side_effect=AssertionError):
        make("STRMHead").embed(features(1))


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
    neck, clips = perturbed(TMixer(DIM, FRAMES, reduce_frames=reduce_frames)), features(2)
    assert neck(clips).tokens.shape == (2, frames, 3, 3, DIM)
    assert_close(neck(clips).tokens, torch.stack([references.tmixer(neck, clip) for clip in clips.tokens]))


@torch.no_grad()
@given(seed=st.integers(0, 999), merged=st.integers(1, 2))
def test_tmixer_starts_as_the_mean_of_neighbouring_frames_with_no_dead_unit(seed, merged):
    torch.manual_seed(seed)
    neck, tokens = TMixer(DIM, FRAMES, reduce_frames=merged == 2), 2 * torch.rand(2, FRAMES, 3, 3, DIM) - 1
    assert (neck.merge_frames[0](tokens.movedim(1, -1)) > 0).all()
    assert_close(neck(Features(tokens, tokens.mean((2, 3)))).tokens, tokens.unflatten(1, (-1, merged)).mean(2))


def test_known_values():
    table = scaled_positions(4, 8, 10, 1).table
    assert table[3, :4].tolist() == pytest.approx([0.141120, 0.955336, 0.029996, 0.999996], abs=1e-6)
    assert alignment_cost(MATRIX, 0.1).item() == pytest.approx(0.687841, abs=1e-6)
    assert alignment_cost(MATRIX.T, 0.1).item() == pytest.approx(0.508069, abs=1e-6)
    assert alignment_cost(torch.zeros(8, 8), 0.1).item() == pytest.approx(-0.843555, abs=1e-6)
    assert hausdorff_cost(MATRIX).item() == pytest.approx(1.3)


def test_otam_does_not_underflow_on_distant_clips():
    far = torch.full((8, 8), 2.0)
    assert alignment_cost(far, 0.1).item() == pytest.approx(references.otam_path(far.tolist()), rel=1e-5)


def test_parameter_counts():
    with torch.device("meta"):
        assert count(TMixer(2048, 8)) + count(SCAHead(2048, 4)) == 21_529_288
        assert count(TRXHead(2048, 8)) == 23_602_176
        assert count(HyRSMHead(2048, 8)) == 41_957_376
        assert (count(MoLoHead(2048, 8)), count(MoLoHead(2048, 8).decoder)) == (65_965_461, 336_787)
        assert (count(CLIPFSARHead(512, 8)), count(CLIPFSARHead(1024, 8))) == (3_149_825, 8_394_753)


@torch.no_grad()
def test_attention_is_that_of_the_loops_and_sums_to_one():
    head, clips = make("SCAHead"), features(5)
    embeddings = head.embed(clips)
    weights = head.attention(embeddings[4:], embeddings[:4], LABELS)
    assert_close(weights.sum((-2, -1)), torch.ones(1, 3, FRAMES, 9).double())
    assert not weights[:, 0, :, :, 1].any()
    x = [references.with_cpe(head, clip) for clip in clips.tokens]
    assert_close(weights[0, 1, 2, 5].flatten(), references.attend(head.cross, x[4][2, 5], [*x[0][2], *x[2][2]])[0])


@torch.no_grad()
@pytest.mark.parametrize(("name", "size"), [("TRXHead", 2), ("TRXHead", 3), ("STRMHead", 2)])
def test_attention_over_tuples_is_that_of_the_loops(name, size):
    head, clips = make(name), features(5)
    weights = head.attention(*episode(head, clips, LABELS))
    if name == "TRXHead":
        weights, branch, frames = weights[size - 2], head.branches[size - 2], clips.pooled
    else:
        branch, frames = head.pairs, head.frames(head.patches(clips.tokens))
    tuples = [references.tuples(references.with_positions(clip), size) for clip in frames]
    for label, shots in enumerate([[1], [0, 2], [3]]):
        for at, ask in enumerate(tuples[4]):
            expected, _ = references.attend(branch.cross, ask, [each for shot in shots for each in tuples[shot]])
            assert_close(weights[0, label, at, : len(shots)].flatten(), expected, rtol=1e-6, atol=1e-6)
        assert not weights[0, label, :, len(shots) :].any()


@seeds
def test_the_frame_mean_distance_is_the_smaller_and_equal_for_one_frame(seed):
    torch.manual_seed(seed)
    head, other, clips = make("SCAHead"), make("SCAHead", distance="frame_mean"), features(6)
    other.load_state_dict(head.state_dict())
    assert (logits(other, clips) > logits(head, clips)).all()
    single = Features(*(each[:, :1] for each in clips))
    assert_close(logits(other, single), logits(head, single))


@seeds
def test_without_cpe_the_place_of_patches_does_not_count(seed):
    torch.manual_seed(seed)
    neck, head, clips = perturbed(TMixer(DIM, FRAMES)), make("SCAHead", cpe=False), features(6)
    moved = torch.stack([clip.flatten(1, 2)[:, torch.randperm(9)].view_as(clip) for clip in clips.tokens])
    assert_close(logits(head, neck(clips._replace(tokens=moved))), logits(head, neck(clips)))


@seeds
def test_repeating_every_support_clip_changes_nothing(seed):
    torch.manual_seed(seed)
    head, clips = make("SCAHead"), features(6)
    twice = Features(*(torch.cat([each[:4], each]) for each in clips))
    assert_close(logits(head, twice, LABELS.repeat(2)), logits(head, clips))
