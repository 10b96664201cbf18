"""What is measured. Each section is a method; a GPU runs the published sizes, and a CPU smaller ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import deploying, event_speed
from benchmarks.loading import add_loading_rows
from benchmarks.measuring import CommandError, Rows, Run, probe
from benchmarks.workbench import Workbench, copy_clips
from sact_mm.evaluation.compare import read_result
from sact_mm.utils.files import RESOURCES

SACT = "sact_r50_ucf_5w5s"
TRX = "trx_r50_ucf_5w5s"
TRAINED_HEADS = ("sact", "sact-allframes", "sact-notmixer", "trx", "strm", "hyrsm", "molo")
FROZEN, FLOAT32 = "model.backbone.frozen=True", "precision=float32"
SMALL_BACKBONE = [f"model.backbone.{each}" for each in ("type=TinyConvNet", "pretrained=False", "frozen=True")]
# The published code bases leave torch's allocator as it is.
PLAIN_TORCH = {"THP_MEM_ALLOC_ENABLE": "0"}


class Sizes(NamedTuple):
    """How much is run.

    Attributes:
        shot: Of a training episode, as is ``query``.
        group: Training episodes in an update.
        episodes: Of a test.
        head_episodes: Of the test of each head.
        clips: The two sizes of a test split, and ``many_episodes`` of its test, that show how costs grow.
        videos: Likewise for ``classify``.
        heads: Files of ``configs/_base_/models``.
        capped: A pattern for the configs that are run under 11 GB.
        loaded: The configs whose loading of a clip is timed; by default all.
        draws: Of examples, for an accuracy of ``classify``.
        exported: Clips that time an exported classifier.
        examples: The classes, and the examples of each, of a large classifier.
        recording: Scales the lengths of the recordings that time events.
    """

    shot: int
    query: int
    group: int
    episodes: int
    head_episodes: int
    clips: Sequence[int] = (50, 500)
    many_episodes: Sequence[int] = (10_000, 100_000)
    videos: Sequence[int] = (100, 1000)
    heads: Sequence[str] = (*TRAINED_HEADS, "pn", "otam", "bimhm")
    capped: str = "*_ucf_5w5s.py"
    loaded: list[str] | None = None
    draws: int = 24
    exported: int = 12
    examples: tuple[int, int] = (100, 50)
    recording: float = 1.0


# The baseline's full training episode takes 33 GiB, and minutes on a CPU.
CPU, GPU = Sizes(1, 1, 1, 2_000, 100), Sizes(5, 5, 16, 10_000, 2_000)


def _scoring_seconds(run: Run) -> float:
    return run.logged("embedding_time")[-1] + run.logged("matching_time")[-1]


class Sections:
    """Times are seconds an episode, unless a row's name says otherwise."""

    def __init__(
        self,
        bench: Workbench,
        rows: Rows,
        gpu: bool,
        repeats: int,
        sizes: Sizes | None = None,
        model: str | None = None,
    ) -> None:
        self.bench, self.rows, self.gpu, self.repeats = bench, rows, gpu, repeats
        self.sizes, self.model = sizes or (GPU if gpu else CPU), model
        self.training = f"train ({self.sizes.shot}-shot, {self.sizes.query} query)"

    def _timed(self, name: str, measure: Callable[[], tuple[list[float], Run]], against: float | None) -> float | None:
        """Add a row of seconds. Running out of memory is a result too."""
        try:
            times, run = measure()
        except CommandError as error:
            if not error.out_of_memory:
                raise
            self.rows.fail(name, "out of memory")
            return None
        return self.rows.add(name, "s", times, run, against)

    def _train(
        self, name: str, config: str, *options: str, against: float | None = None, cache: Path | None = None
    ) -> float | None:
        # The first update warms up. On a GPU two more drain what the workers loaded while the model compiled.
        skipped, (shot, query, group, *_) = 1 + 2 * self.gpu, self.sizes
        sizes = [f"data.shot={shot}", f"train_dataloader.dataset.query={query}"]
        sizes += [f"train_cfg.episodes_per_update={group}", f"train_cfg.compile={self.gpu}"]
        length = ["--no-validate", "--episodes", group * (skipped + self.repeats)]

        def measure() -> tuple[list[float], Run]:
            run, _ = self.bench.job("train", config, self.bench.stored, *sizes, *options, *length, cache=cache)
            return [seconds / group for seconds in run.logged("time")[skipped:]], run

        return self._timed(f"{self.training}: {name}", measure, against)

    def _baseline(self, name: str, *, train: bool, shot: int, query: int) -> float | None:
        sizes = {"shot": shot, "query": query, "group": self.sizes.group, "workers": 10 if self.gpu else 1}
        arguments = {"root": self.bench.jpegs, "train": train, "repeats": self.repeats, **sizes}
        return self._timed(name, lambda: probe("baseline", PLAIN_TORCH, **arguments), None)

    @cached_property
    def _baseline_training(self) -> float | None:
        return self._baseline(f"{self.training}: baseline", train=True, shot=self.sizes.shot, query=self.sizes.query)

    @cached_property
    def _test_data(self) -> Path:
        return self.bench.prepare_copies(2745)[1] if self.gpu else self.bench.stored

    def startup(self) -> None:
        tools = sorted(path.stem for path in (RESOURCES / "tools").glob("*.py"))
        self.rows.add("--help, each tool", "s", [self.bench.sact(tool, "--help").seconds for tool in tools])
        args = ["pn_r50_ucf_5w5s", self.bench.stored, *SMALL_BACKBONE]
        runs = [self.bench.job("test", *args, "--episodes", 1)[0] for _ in range(self.repeats)]  # type: ignore[arg-type]
        self.rows.add("start-up of test", "s", [run.seconds - _scoring_seconds(run) for run in runs], runs[-1])

    def loading(self) -> None:
        repeats = 5 * self.repeats
        times, _ = probe("loading", PLAIN_TORCH, root=self.bench.jpegs, decoder=None, repeats=repeats)
        baseline = self.rows.add("load on one core: baseline", "s", times)
        times, _ = probe("loading", root=self.bench.stored, decoder="pyav", repeats=repeats)
        self.rows.add("load on one core: frame store", "s", times, against=baseline)
        times, _ = probe("loading", root=self.bench.unstored, decoder="pyav", repeats=self.repeats)
        self.rows.add("load on one core: videos", "s", times, against=baseline)
        add_loading_rows(self.rows, self.bench.stored, repeats, self.sizes.loaded)

    def train(self) -> None:
        against = self._baseline_training
        self._train("SA-CT, ResNet-50", SACT, against=against)
        self._train("SA-CT, ResNet-50, float32", SACT, FLOAT32, against=against)
        self._train("TRX, ResNet-50", TRX, against=against)
        if self.gpu:
            plain = self._train("SA-CT, ViT-B, plain float32", "sact_vitb_ucf_5w5s", FLOAT32, "train_cfg.compile=False")
            self._train("SA-CT, ViT-B", "sact_vitb_ucf_5w5s", against=plain)
            ample = self._train("SA-CT, ResNet-50, 12 workers", SACT, "data.num_workers=12")
            self._train("SA-CT, ResNet-50, 5 workers, against 12", SACT, "data.num_workers=5", against=ample)

    def test(self) -> None:
        baseline, episodes = self._baseline("test: baseline", train=False, shot=5, query=1), self.sizes.episodes
        models = {"SA-CT, ResNet-50": [SACT], "SA-CT, ResNet-50, float32": [SACT, FLOAT32], "TRX, ResNet-50": [TRX]}
        for name, (config, *options) in models.items():
            args = (*options, "--episodes", episodes)
            runs = [self.bench.job("test", config, self._test_data, *args)[0] for _ in range(self.repeats)]
            label = f"test, {episodes} episodes: {name}, start-up included"
            self.rows.add(label, "s", [run.seconds / episodes for run in runs], runs[-1], baseline)

    def heads(self) -> None:
        """Time every head on a frozen ResNet-50's cached features, with one recipe."""
        cache, episodes = self.bench.fresh(), self.sizes.head_episodes
        for head in self.sizes.heads:
            config = self.bench.fresh() / f"{head}.py"
            parts = f"models/{head} backbones/r50 datasets/ucf schedules/sgd_clipped default_runtime".split()
            bases = [f"sact_mm::_base_/{part}.py" for part in parts]
            config.write_text(f"_base_ = {bases}\nmodel = dict(backbone=dict(_base_.pop('backbone'), frozen=True))\n")
            if head in TRAINED_HEADS:
                options = ["train_cfg.cached_features=True", *["model.head.reconstruction_weight=0"] * (head == "molo")]
                self._train(f"{head}, cached features", str(config), *options, cache=cache)
            run, _ = self.bench.job("test", str(config), self.bench.stored, "--episodes", episodes, cache=cache)
            self.rows.add(f"match from the bank: {head}", "s", [run.logged("matching_time")[-1] / episodes], run)

    def scale(self) -> None:
        """Time ten times the clips and ten times the episodes, on a backbone too small to hide the overheads."""
        for clips in self.sizes.clips:
            run, data = self.bench.prepare_copies(clips)
            self.rows.add(f"prepare_data, {clips} clips, whole command", "s", [run.seconds], run)
            for episodes in self.sizes.many_episodes:
                run, _ = self.bench.job(
                    "test", "otam_r50_ucf_5w5s", data, *SMALL_BACKBONE, "feature_cache=None", "--episodes", episodes
                )
                self.rows.add(
                    f"test, {clips} clips, {episodes} episodes, all after start-up", "s", [_scoring_seconds(run)], run
                )

    def classify(self) -> None:
        bench, examples = self.bench, self.bench.fresh()
        for name, clips in islice(bench.split("test").items(), 2):
            copy_clips(clips, 5, examples / name)
        saved = bench.fresh() / "classifier.safetensors"
        run = bench.sact("classify", examples, "--save", saved)
        self.rows.add("classify: fit and save 10 examples", "s", [run.seconds], run)
        runs = [bench.sact("classify", saved, clip) for clip in bench.clips[: self.repeats]]
        self.rows.add(
            "classify: a saved classifier's first video, whole command", "s", [r.seconds for r in runs], runs[-1]
        )

        # Memory that grows with the videos would show on any model; on a CPU a small one saves half an hour.
        if not self.gpu:
            model = bench.fresh() / "small.py"
            backbone = "dict(_delete_=True, type='timm.resnet18.a1_in1k', frozen=True)"
            model.write_text(
                "_base_ = ['sact_mm::ridge_dinov2s_custom_5w5s.py']\n"
                f"model = dict(backbone={backbone}, image_size=64)\n"
                "_base_.test_dataloader.dataset.pipeline[1].size = 64\n"
            )
            bench.sact("classify", examples, "--model", model, "--save", saved)
        for count in self.sizes.videos:
            folder = copy_clips(bench.clips, count, bench.fresh() / "videos")[0].parent
            run = bench.sact("classify", saved, folder, "--json", folder / "out.json")
            self.rows.add(f"classify: {count} videos, whole command", "s", [run.seconds], run)

    def accuracy(self) -> None:
        """Measure what the frame store's JPEG and bfloat16 change, on identical episodes and real weights."""
        bench, cache = self.bench, self.bench.fresh()

        def scores(data: Path, precision: str, shot: int) -> np.ndarray:
            options = [FROZEN, f"precision={precision}", "--shot", shot, "--episodes", self.sizes.many_episodes[0]]
            _, work_dir = bench.job("test", "pn_r50_ucf_5w5s", data, *options, cache=cache)
            return np.array(read_result(work_dir)["per_episode"])

        for shot in (5, 1):
            label, usual = f"accuracy of PN-FSAR, ResNet-50, {shot}-shot", scores(bench.stored, "float32", shot)
            changes = {
                "store minus videos": usual - scores(bench.unstored, "float32", shot),
                "bfloat16 minus float32": scores(bench.stored, "bfloat16", shot) - usual,
            }
            for name, change in changes.items():
                self.rows.add(f"{label}: {name}", "points", [float(change.mean())])

    def _percentages(self, name: str, **arguments: object) -> None:
        """Add the figures of a probe that embeds real clips once, through the user's feature cache."""
        figures, _ = probe(name, root=self.bench.videos, pattern=self.bench.group_pattern, **arguments)
        for figure, values in figures.items():
            self.rows.add(f"{name}: {figure}", "%", values)

    def recognition(self) -> None:
        self._percentages("recognition", draws=self.sizes.draws, model=self.model)

    def int8(self) -> None:
        self._percentages("int8", scratch=self.bench.fresh(), draws=self.sizes.draws)

    def export(self) -> None:
        deploying.timings(self.rows, self.bench.videos, self.bench.fresh(), self.repeats, self.sizes.exported)

    def many_examples(self) -> None:
        way, shot = self.sizes.examples
        figures, run = probe("many_examples", way=way, shot=shot)
        for name, values in figures.items():
            self.rows.add(name, "s", values, run)

    def _event_rows(self, name: str, **arguments: object) -> None:
        for setting, values in probe(name, model=self.model, **arguments)[0].items():
            for title, value in values.items():
                self.rows.add(f"events, {setting}: {title}", "" if title == "true events" else "%", [value])

    def events(self) -> None:
        for name in ("joined_events", "altered_events"):
            self._event_rows(name, root=self.bench.videos, pattern=self.bench.group_pattern, scratch=self.bench.fresh())

    def recordings(self) -> None:
        self._event_rows("recorded_events", root=self.bench.videos)

    def events_speed(self) -> None:
        event_speed.timings(
            self.rows, self.bench.videos, self.bench.group_pattern, self.bench.fresh(), self.sizes.recording
        )

    def cap(self) -> None:
        """Train and test each UCF101 config under 11 GB. The other data sets have the same episode sizes."""
        limit = (f"memory_limit_gib={11e9 / 2**30:.2f}", FLOAT32)  # Such cards have no bfloat16.
        names = sorted(path.stem for path in (RESOURCES / "configs").glob(self.sizes.capped))
        for name, trains in zip(names, probe("trains", configs=names)[0], strict=True):
            if trains:
                self._train(f"{name} under 11 GB", name, *limit)

            def measure(config: str = name) -> tuple[list[float], Run]:
                run, _ = self.bench.job("test", config, self._test_data, *limit, "--episodes", self.sizes.head_episodes)
                return [_scoring_seconds(run)], run

            self._timed(f"test under 11 GB, all after start-up: {name}", measure, None)
