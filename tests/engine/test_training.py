"""Training in one process: updates, seeds, checkpoints and resuming."""

import copy
import errno
import multiprocessing
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from mmaction.registry import DATASETS
from torch.testing import assert_close

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.engine import checkpoints, distributed, load_config
from sact_mm.engine.running import train_loop
from sact_mm.errors import UserError
from sact_mm.experiments import jobs
from sact_mm.models.features import tensors_of
from tests.helpers import assert_same_weights, scalars, tool, weights


class Killed(BaseException):
    pass


def test_an_update_is_the_mean_over_episodes_of_the_loss_summed_over_queries(cfg):
    cfg.model.backbone.lr_mult = 0.25
    torch.manual_seed(0)
    model, dataset = checkpoints.build_model(cfg), DATASETS.build(cfg.train_dataloader.dataset)
    for episode in map(dataset.__getitem__, range(3)):
        torch.manual_seed(episode["seed"])
        logits = model(episode["inputs"], {"way": 3, "shot": 2}, mode="predict")
        (-logits.log_softmax(1).trace() / 3).backward()
    jobs.train(cfg, work_dir="run", episodes=3)
    for name, weight in model.named_parameters():
        rate = 0.0025 if name.startswith("backbone") else 0.01
        assert_close(weights("run/iter_1.pth")[name], weight - rate * weight.grad, rtol=1e-5, atol=1e-6)


def test_a_run_ends_with_a_validation_and_a_checkpoint_and_keeps_the_best(trained):
    assert sorted(path.name for path in trained.glob("*.pth")) == ["best.pth", "iter_2.pth", "iter_4.pth"]
    validations = scalars(trained, "accuracy")
    assert [step for step, _ in validations] == [0, 2, 4]
    meta = torch.load(trained / "best.pth", weights_only=True)["meta"]
    assert (meta["iter"], meta["metrics"]["accuracy"]) == max(validations, key=lambda row: row[1])
    assert meta["format"] == 1 and Path((trained / "last_checkpoint").read_text()).name == "iter_4.pth"


@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_change_no_weight(config, trained, start, workers):
    options = [f"train_dataloader.num_workers={workers}", f"env_cfg.mp_cfg.mp_start_method={start}"]
    assert tool("train", config, "--work-dir", "run", "--cfg-options", *options) == 0
    multiprocessing.set_start_method("fork", force=True)
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth")


def test_the_seed_flag_wins_over_the_config(config, trained):
    assert tool("train", config, "--work-dir", "zero", "--seed", 0, "--cfg-options", "randomness.seed=5") == 0
    assert_same_weights("zero/iter_4.pth", trained / "iter_4.pth")
    assert tool("train", config, "--work-dir", "five", "--cfg-options", "randomness.seed=5") == 0
    assert not weights("five/iter_4.pth")["backbone.network.0.weight"].equal(
        weights("zero/iter_4.pth")["backbone.network.0.weight"]
    )


def test_decoding_first_in_the_main_process_does_not_hang_the_workers(cfg, trained):
    cfg = load_config(
        cfg, {"data.decoder": "decord", "data.num_workers": 2, "train_dataloader.dataset.pipeline.0.short_side": 40}
    )
    DATASETS.build(cfg.train_dataloader.dataset)[0]
    assert jobs.train(cfg, work_dir="run", episodes=4, validate=False).iter == 1


@pytest.mark.parametrize("writes", range(5))
@pytest.mark.parametrize("finished", [False, True])
def test_a_kill_during_or_after_any_checkpoint_write_resumes_exactly(cfg, trained, monkeypatch, writes, finished):
    write, calls = checkpoints.write_checkpoint, []

    def write_until_killed(path, checkpoint):
        calls.append(path)
        if len(calls) <= writes or finished:
            write(path, checkpoint)
        if len(calls) > writes:
            path.with_name(".torn.partial").write_bytes(b"PK")
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_checkpoint", write_until_killed)
        try:
            jobs.train(cfg, work_dir="run")
        except Killed:
            assert len(calls) == writes + 1
    done = {0: 0, 2: 8, 4: 13}[max(checkpoints.numbered_checkpoints("run"), default=0)]
    loaded, getitem = [], EpisodicDataset.__getitem__
    monkeypatch.setattr(
        EpisodicDataset, "__getitem__", lambda self, index: loaded.append(index) or getitem(self, index)
    )
    jobs.train(cfg, work_dir="run", resume="auto")
    assert loaded == list(range(done, 13)) and not list(Path("run").glob(".*.partial"))
    for name in ("iter_4.pth", "best.pth"):
        assert_same_weights(f"run/{name}", trained / name)


def test_a_full_disk_leaves_the_last_good_checkpoint(cfg, trained, monkeypatch):
    shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("iter_4.pth"))
    real_open = Path.open

    class Full:
        def __init__(self, file):
            self.file, self.flush = file, file.flush

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.file.close()

        def write(self, data):
            if self.file.tell() > 2000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return self.file.write(data)

    def open_full(path, mode="r", *args, **options):
        return Full(real_open(path, mode)) if mode == "wb" else real_open(path, mode, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"iter_4\.pth: No space left"):
        patch.setattr(Path, "open", open_full)
        jobs.train(cfg, work_dir="run", resume="auto")
    assert sorted(path.name for path in Path("run").glob("*.p[ta]*")) == ["best.pth", "iter_2.pth"]
    assert_same_weights("run/iter_2.pth", trained / "iter_2.pth")


def test_another_runs_checkpoints_are_never_overwritten(config, trained):
    shutil.copytree(trained, "run")
    assert "holds another run's checkpoints" in tool("train", config, "--work-dir", "run")
    assert "holds another run's" in tool("train", config, "--work-dir", "run", "--resume", trained / "iter_2.pth")
    assert "the seed is 0 there and 3 here" in tool("train", config, "--work-dir", "run", "--resume", "--seed", 3)
    changed = ["--cfg-options", "optim_wrapper.optimizer.lr=0.5"]
    assert "optimizer.lr is 0.01 there and 0.5 here" in tool("train", config, "--work-dir", "run", "--resume", *changed)
    with FileLock("run/.lock"):
        assert "Another run is training" in tool("train", config, "--work-dir", "run", "--resume")
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth")


def test_a_run_can_be_extended_with_its_own_seed_unless_a_schedule_depends_on_its_length(cfg, trained):
    with pytest.raises(UserError, match="scheduled_episodes is 13 there and 20 here"):
        jobs.train(cfg, work_dir="longer", episodes=20, resume=str(trained / "iter_2.pth"))
    cfg.param_scheduler = None
    jobs.train(cfg, work_dir="whole", seed=7)
    jobs.train(cfg, work_dir="parts", seed=7, episodes=8)
    jobs.train(cfg, work_dir="elsewhere", resume="parts/iter_2.pth")
    for name in ("iter_4.pth", "best.pth"):
        assert_same_weights(f"elsewhere/{name}", f"whole/{name}")


def test_a_loss_that_is_not_finite_stops_the_run(config):
    message = tool("train", config, "--no-validate", "--cfg-options", "optim_wrapper.optimizer.lr=1e30")
    assert "not finite" in message and "Lower optim_wrapper.optimizer.lr" in message


@pytest.mark.parametrize("workers", [0, 1])
def test_a_clip_that_fails_later_stops_the_run_with_its_path(config, data, tmp_path, workers):
    root = shutil.copytree(data, tmp_path / "custom")
    (root / "broken.mp4").write_text("<html>")
    with (root / "train.txt").open("a") as listing:
        listing.write("broken.mp4 0\n")
    message = tool("train", config, "--cfg-options", f"data.data_root={root}", f"data.num_workers={workers}")
    assert message.startswith(f"error: {root / 'broken.mp4'} is damaged") and "Traceback" not in message


def test_a_checkpoint_under_the_wrong_config_names_the_difference(config, trained):
    best = trained / "best.pth"
    assert "model.head.key_dim is 8 there and 4 here" in tool(
        "test", config, best, "--cfg-options", "model.head.key_dim=4"
    )
    Path("cut.pth").write_bytes(best.read_bytes()[:999])
    assert "cut.pth is damaged" in tool("test", config, "cut.pth")
    newer = torch.load(best, weights_only=True)
    newer["meta"]["format"] = 2
    torch.save(newer, "newer.pth")
    assert "has format 2" in tool("test", config, "newer.pth")


def test_cached_features_train_as_the_backbone_would(frozen_config):
    head = {"_delete_": True, "type": "TRXHead", "key_dim": 4, "value_dim": 4}
    cfg = load_config(frozen_config, {"model.head": head})
    jobs.train(load_config(cfg, {"train_cfg.cached_features": True}), work_dir="cached")
    cfg.train_dataloader.dataset.pipeline = cfg.test_dataloader.dataset.pipeline
    jobs.train(cfg, work_dir="plain")
    assert_same_weights("cached/iter_4.pth", "plain/iter_4.pth", rtol=1e-4, atol=1e-6)


def test_a_compiled_model_trains_as_the_eager_one(cfg, trained, monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda function, options, **more: compile(function, backend="aot_eager", **more)
    )
    # A limit this small makes every pass recompute.
    jobs.train(load_config(cfg, {"train_cfg.compile": True, "memory_limit_gib": 1}), work_dir="run")
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth", rtol=1e-3, atol=1e-4)


def test_compiling_keeps_torchs_random_numbers_and_auto_survives_a_backward_graph_that_fails(cfg, trained, monkeypatch):
    def fail(gradient):
        raise RuntimeError("no C compiler")

    def compile(function, dynamic, options):
        def compiled(inputs):
            outputs = function(inputs)
            tensors_of(outputs)[0].register_hook(fail)
            return outputs

        assert options == {"fallback_random": True}
        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    monkeypatch.setattr(train_loop, "COMPILE_FROM_EPISODES", {"cpu": 1})
    jobs.train(cfg, work_dir="run")
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth")
    with pytest.raises(RuntimeError, match="no C compiler"):
        jobs.train(load_config(cfg, {"train_cfg.compile": True}), work_dir="asked")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.head.dropout=0.5", "dropout is 0.1 there and 0.5 here"),
        ("precision=bfloat16", "precision is 'float32' there"),
        ("val_dataloader.dataset.way=2", "val_dataloader.dataset.way is 3 there and 2 here"),
        ("model.backbone.last_blocks=1", "last_blocks is None there and 1 here"),
        ("data.data_root=relabelled", "train_dataloader.dataset.clips_and_labels"),
    ],
)
def test_resuming_refuses_what_would_change_the_run(config, trained, data, option, message):
    lines = (shutil.copytree(data, Path("relabelled")) / "train.txt").read_text().splitlines()
    lines[0] = lines[0][:-1] + "1"
    Path("relabelled/train.txt").write_text("\n".join(lines))
    assert message in tool("train", config, "--resume", trained / "iter_2.pth", "--cfg-options", option)


def test_a_checkpoint_with_left_over_weights_is_refused(config, trained):
    checkpoint = torch.load(trained / "best.pth", weights_only=True)
    checkpoint["state_dict"]["head.gone.weight"] = torch.ones(1)
    torch.save(checkpoint, "more.pth")
    assert "1 tensors have no place, such as head.gone.weight" in tool("test", config, "more.pth")


@pytest.mark.parametrize("momentum", [0.1, None])
@given(steps=st.lists(st.integers(0, 2), min_size=2, max_size=3), before=st.integers(0, 2))
def test_merged_statistics_are_those_of_one_process(momentum, steps, before):
    whole = torch.nn.BatchNorm1d(2, momentum=momentum).double()
    for _ in range(before):
        whole(torch.randn(4, 2).double())
    shares = [copy.deepcopy(whole) for _ in steps]
    statistics = [distributed.NormStatistics([share]) for share in shares]
    for share, count in zip(shares, steps, strict=True):
        for batch in torch.randn(count, 4, 2).double():
            share(batch), whole(batch)

    def counts_of_all(*tensors):
        if len(tensors) == 1:
            tensors[0].copy_(torch.tensor(steps)[:, None])

    for rank, each in enumerate(statistics):
        with mock.patch.multiple(
            distributed, get_dist_info=lambda rank=rank: (rank, len(steps)), sum_over_processes=counts_of_all
        ):
            each.merge()
    for name in ("running_mean", "running_var"):
        assert_close(sum(getattr(share, name) for share in shares), getattr(whole, name))


def test_tensorboard_logs_by_config(cfg):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cfg.visualizer.vis_backends.append({"type": "TensorboardVisBackend"})
    jobs.train(cfg, work_dir="run")
    events = EventAccumulator(str(next(Path("run").glob("*/vis_data")))).Reload()
    assert [event.step for event in events.Scalars("accuracy")] == [0, 2, 4] and events.Scalars("loss")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"train_cfg.compile": True, "memory_limit_gib": 1, "data.num_workers": 2}])
def test_a_gpu_trains_and_tests(cfg, options):
    cfg = load_config(cfg, options)
    assert jobs.train(cfg, work_dir="run").model.device.type == "cuda"
    assert len(jobs.test(cfg, "run/best.pth", work_dir="run").test_loop.results["per_episode"]) == 21
