"""What every registered head must do."""

import inspect
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmaction.registry import MODELS
from torch.testing import assert_close

from sact_mm.errors import UserError
from sact_mm.models import Features, FewShotHead

HEADS = sorted(
    name for name, cls in MODELS.module_dict.items() if inspect.isclass(cls) and issubclass(cls, FewShotHead)
)
DIM, FRAMES = 6, 4
every_head = pytest.mark.parametrize("name", HEADS)


def make(name, **options):
    cls = MODELS.get(name)
    small = {"key_dim": 5, "value_dim": 7} if "key_dim" in inspect.signature(cls).parameters else {}
    head = cls(DIM, FRAMES, **small, **options).double().eval()
    for weight in head.parameters():  # Gates at 0 and norms at 1 would hide mistakes.
        weight.data += 0.1 * torch.randn_like(weight)
    return head


def features(count, side=3):
    return Features(torch.randn(count, FRAMES, side, side, DIM).double(), torch.randn(count, FRAMES, DIM).double())


def test_all_seven_methods_are_registered():
    assert len(HEADS) >= 7


@every_head
@given(shots=st.lists(st.integers(1, 3), min_size=2, max_size=4), seed=st.integers(0, 99))
def test_logits_ignore_the_order_of_supports_and_other_queries(name, shots, seed):
    torch.manual_seed(seed)
    head, labels = make(name), torch.arange(len(shots)).repeat_interleave(torch.tensor(shots))
    support, query = head.embed(features(len(labels))), head.embed(features(3))
    logits = head.match(query, support, labels)
    assert logits.shape == (3, len(shots))
    order, renamed = torch.randperm(len(labels)), torch.randperm(len(shots))
    assert_close(head.match(query, support[order], labels[order]), logits)
    assert_close(head.match(query, support, renamed[labels])[:, renamed], logits)
    assert_close(head.match(query[1:2], support, labels), logits[1:2])


@every_head
def test_a_clip_is_embedded_alone(name):
    head, clips = make(name), features(3)
    assert_close(head.embed(Features(*(each[1:2] for each in clips))), head.embed(clips)[1:2])
    if not head.uses_tokens:
        assert_close(head.embed(clips._replace(tokens=clips.tokens[:, :, :0])), head.embed(clips))


@every_head
@pytest.mark.filterwarnings("error")
def test_a_batch_of_episodes_equals_each_alone(name):
    head, labels = make(name).float(), torch.tensor([0, 0, 1, 1])
    with torch.no_grad():
        clips = head.embed(Features(*(each.float() for each in features(18)))).unflatten(0, (3, 6))
        alone = torch.stack([head.match(episode[4:], episode[:4], labels) for episode in clips])
        with mock.patch.object(head, "match", wraps=head.match) as match:
            assert_close(head.match_episodes(clips[:, 4:], clips[:, :4], labels), alone, rtol=1e-4, atol=1e-4)
    assert match.call_count == 1


@every_head
def test_gradients_reach_every_weight_and_stay_finite_when_a_query_is_a_support_clip(name):
    head = make(name).train()
    clips = Features(*(each.requires_grad_() for each in features(5)))
    embeddings = head.embed(clips)
    head.loss(embeddings[3:], embeddings[:4], torch.tensor([0, 1, 0, 1]), torch.tensor([0, 1])).backward()
    for key, weight in head.named_parameters():
        assert weight.grad is not None and weight.grad.isfinite().all(), key
    gradients = [each.grad for each in clips if each.grad is not None]
    assert gradients and all(each.isfinite().all() and each.abs().sum() > 0 for each in gradients)


@every_head
def test_the_state_dict_holds_everything(name, tmp_path):
    head, other, clips, labels = make(name), make(name), features(4), torch.tensor([0, 1, 1])
    torch.save(head.state_dict(), tmp_path / "head.pth")
    other.load_state_dict(torch.load(tmp_path / "head.pth", weights_only=True))
    first, second = (each.match(each.embed(clips)[3:], each.embed(clips)[:3], labels) for each in (head, other))
    assert first.equal(second)


@every_head
def test_bfloat16_gives_float32_logits_close_to_the_exact_ones(name):
    head, labels = make(name).float(), torch.tensor([0, 0, 1])
    clips = Features(*(each.bfloat16() for each in features(5)))
    exact = head.embed(Features(*(each.float() for each in clips)))
    with torch.autocast("cpu", torch.bfloat16):
        rough = head.embed(clips)
        logits = head.match(rough[3:], rough[:3], labels)
    assert logits.dtype == torch.float32
    assert_close(logits, head.match(exact[3:], exact[:3], labels), rtol=0.05, atol=0.02)


@every_head
def test_a_class_without_support_is_refused(name):
    head = make(name)
    clips = head.embed(features(3))
    with pytest.raises(UserError, match=r"counts \[1, 0, 1\]"):
        head.match(clips[2:], clips[:2], torch.tensor([0, 2]))


def test_a_head_that_cannot_be_vectorised_still_matches_batches():
    class Branching(FewShotHead):
        def embed(self, features):
            return features.pooled

        def match(self, query, support, support_labels):
            return query.new_full((len(query), 2), query.sum().item())

    logits = Branching(1, 1).match_episodes(torch.tensor([[[1.0]], [[2.0]]]), torch.zeros(2, 2, 1), torch.arange(2))
    assert logits.tolist() == [[[1, 1]], [[2, 2]]]
