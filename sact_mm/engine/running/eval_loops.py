"""Validation and test: embed each clip once, then match episodes from that bank."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmaction.registry import LOOPS
from mmengine.dist import get_dist_info, is_main_process
from mmengine.hooks import Hook, IterTimerHook, LoggerHook
from mmengine.runner import BaseLoop
from pydantic import PositiveInt
from torch import Tensor

import sact_mm.evaluation.metric  # noqa: F401
from sact_mm.engine.embedding.filling import fill_banks
from sact_mm.engine.named_files import check_unchanged
from sact_mm.engine.running import matching, provenance, work_dir
from sact_mm.engine.running.lineage import read_lineage
from sact_mm.engine.running.precision import PrecisionCheck, compare_logits, episodes_to_check
from sact_mm.engine.running.protocol import check_protocol, draw_episodes
from sact_mm.engine.running.results import describe_test
from sact_mm.errors import UserError
from sact_mm.evaluation.outcomes import NO_CLIP, Outcomes
from sact_mm.models import FewShotRecognizer
from sact_mm.models.features import Embedding, Features, count_clips
from sact_mm.utils.code import package_of
from sact_mm.utils.files import check_writable
from sact_mm.utils.parts import blaming

if TYPE_CHECKING:
    from sact_mm.engine.running.runner import FewShotRunner


@LOOPS.register_module()
class EpisodicValLoop(BaseLoop):
    """Score the model on a split's fixed episodes.

    Attributes:
        outcomes: The episodes and predictions of the last run.
        seconds: What ``embedding`` and ``matching`` took.
        logits: Its scores, ``(episode, query, way)``, with the queries class by class.
        unknown: In an open set, the queries of other classes, ``(episode, clip)``; ``unknown_logits`` are their scores.
        precision: That in which they were computed.
        precision_check: How bfloat16 compared with float32, if that was checked.
    """

    mode = "val"
    runner: "FewShotRunner"
    precision_check: PrecisionCheck | None = None
    open_set = False
    class_shots: list[int] | None = None

    def __init__(self, runner: "FewShotRunner", dataloader: dict[str, Any], evaluator: Any) -> None:
        super().__init__(runner, runner.episode_loader(dataloader, f"{self.mode}_dataloader"))
        self.dataset = self.dataloader.dataset
        self.seconds: dict[str, float] = {}
        with blaming(f"{self.mode}_evaluator"):
            self.evaluator = runner.build_evaluator(evaluator)
        self.evaluator.dataset_meta = {"classes": self.dataset.class_names}
        for metric in self.evaluator.metrics:
            if package_of(type(metric)) == "mmaction":
                raise UserError(
                    f"{type(metric).__name__} scores clips on fixed classes, but a sample here is an episode. "
                    "Use EpisodicMetric, or a BaseMetric that reads pred_score, pred_label and gt_label."
                )
            if getattr(metric, "out_file_path", None):
                check_writable(metric.out_file_path)

    def run(self) -> dict[str, float]:
        self.runner.call_hook(f"before_{self.mode}")
        self.runner.call_hook(f"before_{self.mode}_epoch")
        self.runner.model.eval()
        self._predict()
        rank, world = get_dist_info()
        samples = self.samples(slice(rank, None, world))  # MMEngine's metrics interleave the processes' shares.
        self._call_iteration_hooks(samples)
        self.evaluator.process(samples)
        metrics = self.evaluator.evaluate(len(self.dataset))
        self.runner.call_hook(f"after_{self.mode}_epoch", metrics=metrics)
        self.runner.call_hook(f"after_{self.mode}")
        return metrics

    def samples(self, episodes: slice = slice(None)) -> list[dict[str, np.ndarray]]:
        """Return the outcomes as one data sample an episode."""
        truth = np.arange(self.dataset.way).repeat(self.dataset.query)
        parts = zip(*(part[episodes] for part in (*self.outcomes, self.logits)), strict=True)
        samples = [
            {"classes": classes, "support": support, "query": query, "gt_label": truth}
            | {"pred_label": predicted.ravel(), "pred_score": logits}
            for classes, support, query, predicted, logits in parts
        ]
        if self.open_set:
            for sample, clips, logits in zip(
                samples, self.unknown[episodes], self.unknown_logits[episodes], strict=True
            ):
                sample.update(unknown=clips, unknown_score=logits)
        return samples

    def _call_iteration_hooks(self, samples: list[dict[str, np.ndarray]]) -> None:
        """An iteration is an episode. All have been matched by now, so there is nothing to time or log."""
        before, after = f"before_{self.mode}_iter", f"after_{self.mode}_iter"
        names = (before, after, "_before_iter", "_after_iter")
        hooks = [hook for hook in self.runner.hooks if not isinstance(hook, LoggerHook | IterTimerHook)]
        hooks = [hook for hook in hooks if any(getattr(type(hook), name) is not getattr(Hook, name) for name in names)]
        for at, sample in enumerate(samples if hooks else []):
            batch = {key: sample[key] for key in ("classes", "support", "query")}
            for hook in hooks:
                getattr(hook, before)(self.runner, batch_idx=at, data_batch=batch)
            for hook in hooks:
                getattr(hook, after)(self.runner, batch_idx=at, data_batch=batch, outputs=[sample])

    @torch.no_grad()
    def _predict(self) -> None:
        dataset, count = self.dataset, len(self.dataset)
        classes, support, query, self.unknown = draw_episodes(dataset, self.open_set, self.class_shots)
        queries = np.concatenate([query.reshape(count, -1), self.unknown], axis=1)
        orders = matching.query_orders(count, queries.shape[1], dataset.seed)
        clips = [support[support != NO_CLIP].reshape(count, -1), np.take_along_axis(queries, orders, axis=1)]
        logits = self._checked_logits(np.concatenate(clips, axis=1), classes)
        if not np.isfinite(logits).all():
            raise UserError(
                f"The model's scores on the {dataset.split} split are not finite, so its weights have diverged. "
                "Train with a lower optim_wrapper.optimizer.lr."
            )
        in_order = np.take_along_axis(logits, orders.argsort(1)[..., None], axis=1)
        self.logits, self.unknown_logits = np.split(in_order, [query[0].size], axis=1)
        self.outcomes = Outcomes(classes, support, query, self.logits.argmax(-1).reshape(query.shape))

    def _checked_logits(self, clips: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Score the episodes. If the first ones show that bfloat16 spoils the scores, do so again in float32."""
        runner = self.runner
        logits, self.precision = self._logits(clips, classes).cpu().numpy(), runner.precision
        if not runner.checks_precision:
            return logits
        first, seconds = slice(episodes_to_check(clips.shape[1])), self.seconds
        with runner.in_float32():
            runner.logger.info("Checking the first episodes in float32.")
            exact = self._logits(clips[first], classes[first]).cpu().numpy()
            self.precision_check = compare_logits(logits[first], exact, self.open_set)
            if self.precision_check.agrees and np.isfinite(logits).all():
                self.seconds = seconds
                return logits
            runner.logger.info("bfloat16 changes this model's scores, so all episodes are scored in float32.")
            self.precision = "float32"
            return self._logits(clips, classes).cpu().numpy()

    def _logits(self, clips: np.ndarray, classes: np.ndarray) -> Tensor:
        runner, model, start = self.runner, self.runner.model, time.perf_counter()
        if type(model).predict is not FewShotRecognizer.predict:
            return self._own_logits(clips, classes)
        used, rows = np.unique(clips, return_inverse=True)
        checked = False

        def embed(features: Features) -> Embedding:
            nonlocal checked
            if not checked and count_clips(features) > 1:
                matching.check_embeds_alone(model, features)
                checked = True
            return model.embed_features(features)

        banks = fill_banks(runner, self.dataloader, used.tolist(), embed)
        embedded = time.perf_counter()
        tables = torch.from_numpy(rows.reshape(clips.shape)), torch.from_numpy(classes)
        matcher = matching.BankMatcher(runner, self.dataset, banks, *tables, class_shots=self.class_shots)
        if not model.head.transductive:
            matching.check_scores_alone(model.head, *matcher.sides(0))
        logits = matcher.logits()
        if type(model).forward is not FewShotRecognizer.forward:
            # It may have been changed for the loss alone.
            own = matching.model_logits(runner, self.dataset, clips[:1], classes[:1])
            if not own.allclose(logits[:1], rtol=2e-2 if runner.precision == "bfloat16" else 1e-3, atol=1e-4):
                return self._own_logits(clips, classes)
        peak = f", {torch.cuda.max_memory_allocated() >> 20} MiB of GPU memory" if logits.is_cuda else ""
        self.seconds = {"embedding": embedded - start, "matching": time.perf_counter() - embedded}
        # A training validates again and again, and its log is for the accuracies.
        (runner.logger.debug if runner.training else runner.logger.info)(
            f"Embedded {len(used)} clips in {self.seconds['embedding']:.2f} s, "
            f"matched {len(clips)} episodes in {self.seconds['matching']:.2f} s{peak}"
        )
        return logits

    def _own_logits(self, clips: np.ndarray, classes: np.ndarray) -> Tensor:
        runner = self.runner
        runner.logger.info(f"{type(runner.model).__name__} predicts in its own way, so each episode is embedded anew.")
        if not runner.model.head.transductive:
            matching.check_predicts_alone(runner, self.dataset, clips[0], classes[0])
        return matching.model_logits(runner, self.dataset, clips, classes)


@LOOPS.register_module()
class EpisodicTestLoop(EpisodicValLoop):
    """Score the model, and write ``results.json`` to the work directory.

    Args:
        open_set: Add queries of other classes to each episode, and report how well the top logit tells them apart.
        class_shots: The support clips of each of an episode's classes, where they are not to be equal.

    Attributes:
        results: What that file holds.
    """

    mode = "test"

    def __init__(
        self,
        runner: "FewShotRunner",
        dataloader: dict[str, Any],
        evaluator: Any,
        open_set: bool = False,
        class_shots: list[PositiveInt] | None = None,
    ) -> None:
        super().__init__(runner, dataloader, evaluator)
        check_protocol(self.dataset, open_set, class_shots)
        self.open_set = open_set
        if class_shots and len(set(class_shots)) > 1:
            self.class_shots = list(class_shots)
            recognizer = type(runner.model)
            if (recognizer.predict, recognizer.forward) != (FewShotRecognizer.predict, FewShotRecognizer.forward):
                raise UserError(
                    f"{recognizer.__name__} has its own predict or forward, which is given one shot for all classes. "
                    "It cannot be tested with class_shots."
                )

    def run(self) -> dict[str, float]:
        runner, folder = self.runner, Path(self.runner.work_dir)
        check_writable(folder / work_dir.RESULTS)
        lineage = read_lineage(runner.history) if runner.training else runner.loaded_lineage()
        files = provenance.run_files(runner, training=False)
        inputs = {
            "seen_classes": lineage.seen_classes(self.dataset, runner.cfg.get("allow_seen_classes", False)),
            "other_data": lineage.other_data(self.dataset),
            "training_data": list(dict.fromkeys(each["name"] for each in lineage.training_data)),
            "files": files,
        }
        if runner.training:
            check_unchanged(runner.history, files, "the model")
        elif runner.source and runner.loaded:
            check_unchanged(runner.source, files, runner.loaded["path"])
        self.dataset.groups  # noqa: B018  A fault in groups.txt is found before the work.
        metrics = super().run()
        if is_main_process():
            self.results = describe_test(self, inputs)
            costs = {f"{step}_time": seconds for step, seconds in self.seconds.items()}
            if runner.model.device.type == "cuda":
                costs["memory"] = torch.cuda.max_memory_allocated() >> 20
            runner.visualizer.add_scalars(costs)
            if kept := work_dir.write_results(folder, self.results):
                runner.logger.info(f"The earlier results are now {kept}")
        return metrics
