"""What every registered head must do."""

import inspect
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmaction.registry import MODELS
from torch.testing import assert_close

from sact_mm.errors import UserError
from sact_mm.models import FewShotHead
from sact_mm.models.features import TrainingClips, map_tensors, take, tensors_of
from tests.models.small_parts import (
    CLASSES,
    FRAMES,
    episode,
    features,
    make,
    name_rows,
    named,
)

HEADS = sorted(
    name
    for name, cls in MODELS.module_dict.items()
    if inspect.isclass(cls) and issubclass(cls, FewShotHead) and cls.__module__.startswith("sact_mm.")
)
every_head = pytest.mark.parametrize("name", HEADS)


def logits(head, clips, labels):
    return head.match(*episode(head, clips, labels))


def test_every_method_is_registered():
    assert {"SCAHead", "HyRSMHead", "MoLoHead", "CLIPFSARHead", "D2STHead"} < set(HEADS)


@every_head
@settings(max_examples=12)
@given(shots=st.lists(st.integers(1, 3), min_size=2, max_size=4), seed=st.integers(0, 99))
def test_logits_ignore_the_order_of_supports_and_other_queries(name, shots, seed):
    torch.manual_seed(seed)
    head, labels = make(name), torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    query, support, _ = episode(head, features(len(labels) + 3), labels)
    scores = head.match(query, support, labels)
    assert scores.shape == (3, len(shots)) and not head.transductive
    order, renamed = torch.randperm(len(labels)), torch.randperm(len(shots))
    assert_close(head.match(query, take(support, order), labels[order]), scores)
    assert_close(head.match(query, support, renamed[labels])[:, renamed], scores)
    assert_close(head.score(take(query, slice(1, 2)), head.prepare(support, labels)), scores[1:2])


@pytest.mark.parametrize("name", ["CLIPFSARHead", "CueRidgeHead"])
def test_names_reach_the_logits_of_a_head_that_uses_them(name):
    head, labels, clips = make(name), torch.arange(3).repeat(2), features(8)
    clips.extras["video"][:6] = name_rows(CLASSES)[labels]  # Names that fit the examples earn some trust.
    query, support, _ = episode(head, clips, labels)
    renamed = named(head, support, labels, CLASSES[::-1])
    assert head.uses_names and not head.match(query, renamed, labels).allclose(head.match(query, support, labels))


@every_head
def test_a_clip_is_embedded_alone(name):
    head, clips = make(name), features(3)
    assert_close(head.embed(take(clips, slice(1, 2))), take(head.embed(clips), slice(1, 2)))
    if not head.uses_tokens:
        assert_close(head.embed(clips._replace(tokens=clips.tokens[:, :, :0])), head.embed(clips))


@every_head
@pytest.mark.filterwarnings("error")
@torch.no_grad()
def test_a_batch_of_episodes_equals_each_alone(name):
    head, labels = make(name).float(), torch.tensor([0, 0, 1, 1])
    episodes = [episode(head, map_tensors(torch.Tensor.float, features(6)), labels) for _ in range(3)]
    query, support, _ = (map_tensors(lambda *parts: torch.stack(parts), *side) for side in zip(*episodes, strict=True))
    alone = torch.stack([head.match(*each) for each in episodes])
    with mock.patch.object(head, "match", wraps=head.match) as match:
        assert_close(head.match_episodes(query, support, labels), alone, rtol=1e-4, atol=1e-4)
    assert match.call_count == 1


@every_head
def test_gradients_reach_every_weight_and_stay_finite_when_a_query_is_a_support_clip(name):
    head, labels = make(name).train(), torch.tensor([0, 1, 0, 1])
    clips = map_tensors(torch.Tensor.requires_grad_, features(5))
    embeddings, pixels = head.embed(clips), torch.randint(256, (5, FRAMES, 32, 32, 3), dtype=torch.uint8)
    support = named(head, take(embeddings, slice(4)), labels)
    loss = head.loss(take(embeddings, slice(3, None)), support, labels, torch.tensor([0, 1]))
    whole = TrainingClips(embeddings, clips, torch.tensor([4, 2, 4, 2, 2]), pixels, torch.full((3,), 58.0).double(), 2)
    terms = {**(loss if isinstance(loss, dict) else {"loss": loss}), **head.clip_losses(whole)}
    assert all(key.startswith("loss") and term.shape == () for key, term in terms.items())
    sum(terms.values()).backward()
    for key, weight in head.named_parameters():
        assert weight.grad is not None and weight.grad.isfinite().all(), key
    gradients = [each.grad for each in tensors_of(clips) if each.grad is not None]
    assert gradients and all(each.isfinite().all() and each.abs().sum() > 0 for each in gradients)


@every_head
def test_the_state_dict_holds_everything(name, tmp_path):
    head, other, clips, labels = make(name), make(name), features(4), torch.tensor([0, 1, 1])
    torch.save(head.state_dict(), tmp_path / "head.pth")
    other.load_state_dict(torch.load(tmp_path / "head.pth", weights_only=True))
    assert logits(head, clips, labels).equal(logits(other, clips, labels))


@every_head
def test_bfloat16_gives_float32_logits_close_to_the_exact_ones(name):
    head, labels = make(name).float(), torch.tensor([0, 0, 1])
    clips = map_tensors(torch.Tensor.bfloat16, features(5))
    with torch.autocast("cpu", torch.bfloat16):
        rough = logits(head, clips, labels)
    assert rough.dtype == torch.float32
    assert_close(rough, logits(head, map_tensors(torch.Tensor.float, clips), labels), rtol=0.05, atol=0.02)


@every_head
def test_a_class_without_support_is_refused(name):
    with pytest.raises(UserError, match=r"counts \[1, 0, 1\]"):
        logits(make(name), features(3), torch.tensor([0, 2]))


def test_a_head_that_cannot_be_vectorised_still_matches_batches():
    class Branching(FewShotHead):
        def embed(self, features):
            return features.pooled

        def match(self, query, support, support_labels):
            return query.new_full((len(query), 2), query.sum().item())

    scores = Branching(1, 1).match_episodes(torch.tensor([[[1.0]], [[2.0]]]), torch.zeros(2, 2, 1), torch.arange(2))
    assert scores.tolist() == [[[1, 1]], [[2, 2]]]
