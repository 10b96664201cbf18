"""Training. One iteration of MMEngine's is one update, of a set number of episodes."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from mmaction.registry import LOOPS
from mmengine.dist import all_gather_object, barrier, get_dist_info
from mmengine.hooks import EMAHook
from mmengine.runner import BaseLoop
from pydantic import PositiveInt
from torch import Tensor

from sact_mm.engine.checkpoints import numbered_checkpoints
from sact_mm.engine.distributed import NormStatistics, own_share, sum_gradients
from sact_mm.engine.embedding.filling import fill_banks, read_banks
from sact_mm.engine.running import work_dir
from sact_mm.engine.running.memory_plan import fit_to_memory
from sact_mm.engine.running.passes import Plan, TrainingPasses, buffers_kept
from sact_mm.engine.running.signals import STOPPED, on_stop_signal
from sact_mm.engine.running.waiting import WaitWarning
from sact_mm.errors import UserError
from sact_mm.models import Features
from sact_mm.models.backbones.encoder import training_norms
from sact_mm.models.heads import SCAHead
from sact_mm.utils.progress import progress

if TYPE_CHECKING:
    from sact_mm.engine.running.runner import FewShotRunner

# Compiling takes a minute or two, and saves some tens of milliseconds an episode.
COMPILE_FROM_EPISODES = {"cuda": 3000}
Episode = dict[str, Any]


@LOOPS.register_module()
class EpisodicTrainLoop(BaseLoop):
    """Average the loss over the episodes of each update, however many processes share them.

    Args:
        episodes_per_update: Over all processes. The last update may be short.
        val_interval: Episodes between validations. A run also starts and ends with one.
        compile: Whether to compile the model; ``auto`` does on a GPU, for runs that repay it.
        cached_features: Train on a frozen backbone's features, computed once with the test
            pipeline. That gives up random frames, crops and flips.

    Attributes:
        updates_done: Updates behind the weights. MMEngine's ``iter`` lags it while an update's hooks run.
        episodes_done: Episodes behind the weights, over all processes.
    """

    runner: "FewShotRunner"
    # MMEngine's hooks ask for epochs. A run is one.
    epoch, max_epochs = 0, 1

    def __init__(
        self,
        runner: "FewShotRunner",
        dataloader: dict[str, Any],
        episodes_per_update: PositiveInt = 16,
        val_interval: PositiveInt = 800,
        compile: bool | Literal["auto"] = "auto",
        cached_features: bool = False,
    ) -> None:
        if cached_features:
            if not runner.model.backbone.fixed:
                raise UserError(
                    "train_cfg.cached_features needs model.backbone.frozen=True, with nothing in it to train."
                )
            pipeline = runner.cfg.test_dataloader.dataset.pipeline
            dataloader = {**dataloader, "dataset": {**dataloader["dataset"], "pipeline": pipeline}}
        super().__init__(runner, runner.episode_loader(dataloader, "train_dataloader"))
        self.dataset = self.dataloader.dataset
        self.episodes_per_update, self.val_interval = episodes_per_update, val_interval
        self.compile, self.cached_features = compile, cached_features
        self.stop_training = False  # EarlyStoppingHook sets it.
        self._signalled = False
        self._name_rows: Tensor | None = None
        self._wait_warning = WaitWarning(self.dataloader, runner.logger)
        self.start_at(0, 0)

    def start_at(self, updates: int, episodes: int) -> None:
        """Go on from a checkpoint. No earlier episode is loaded."""
        self.iter, self.updates_done, self.episodes_done, self._episodes_before = updates, updates, episodes, episodes
        self.max_iters = updates + math.ceil(max(0, len(self.dataset) - episodes) / self.episodes_per_update)
        self.dataloader.steps = self.max_iters

    def passed(self, interval: int) -> bool:
        """Whether the last update passed a multiple of ``interval`` episodes, or ended the run."""
        crossed = self.episodes_done // interval > self._episodes_before // interval
        return crossed or self.episodes_done >= len(self.dataset)

    def run(self) -> torch.nn.Module:
        runner = self.runner
        self.dataset.seed = runner.seed
        work_dir.start_training(Path(runner.work_dir), runner.cfg, runner._load_from if runner._resume else None)
        runner.history  # noqa: B018  It describes the weights as they are now.
        starts = range(self.episodes_done, len(self.dataset), self.episodes_per_update)
        updates = [range(start, min(start + self.episodes_per_update, len(self.dataset))) for start in starts]
        own = [index for update in updates for index in own_share(update)]
        runner.call_hook("before_train")
        if self.iter:
            # The run may have been killed between saving this checkpoint and validating it.
            self._episodes_before = max(0, self.episodes_done - self.episodes_per_update)
            self._validate_if_due()
        if updates:
            with closing(self._episodes(own)) as loaded, on_stop_signal(self._note_signal):
                first = list(islice(loaded, 1))
                self._prepare(first[0] if first else None, len(updates) * self.episodes_per_update)
                if runner._load_from is None:
                    self._start_scale(first[0] if 0 in own else None)
                if not runner._resume:
                    self._validate_start()
                episodes = chain((first.pop() for _ in range(len(first))), loaded)
                runner.call_hook("before_train_epoch")
                for update in updates:
                    self._run_update(update, episodes)
                    self._validate_if_due()
                    if self.stop_training:
                        break
            runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _prepare(self, first: Episode | None, episodes: int) -> None:
        """Plan memory and compile, on this process's first episode if it has any."""
        runner, model, world = self.runner, self.runner.model, get_dist_info()[1]
        model.train()
        if self.episodes_per_update % world:
            runner.logger.info(
                f"{world} processes do not divide the {self.episodes_per_update} episodes of an update. "
                "The update stays the same; processes with fewer episodes wait for the others."
            )
        if first is None:
            return
        if model.head.uses_names:
            with buffers_kept(model.buffers()):
                rows = model.head.embed_names(self.dataset.class_names)
            self._name_rows = None if rows.requires_grad else rows  # Rows that learn are made in each episode.
        plan = Plan()
        if not model.backbone.fixed:
            capacity = runner.memory_capacity()
            plan, said = fit_to_memory(model, first["inputs"], self._samples(first), capacity, runner.autocast)
            runner.logger.info(said)
        repaid = episodes / world >= COMPILE_FROM_EPISODES.get(model.device.type, math.inf)
        compiled = self.compile is True or (self.compile == "auto" and repaid)
        if compiled:
            runner.logger.info("Compiling the model; the first update will take a minute or two.")
        self._passes = TrainingPasses(model, plan, compiled=compiled)
        if compiled and self.compile == "auto" and (failure := self._rehearse(first)):
            runner.logger.info(f"This machine cannot compile the model, so it runs as it is: {failure}")
            self._passes = TrainingPasses(model, plan)

    def _start_scale(self, episode: Episode | None) -> None:
        """Start SA-CT's learned scale from the run's first episode, which one process alone has."""
        model = self.runner.model
        if not isinstance(model.head, SCAHead) or model.head.log_scale is None:
            return
        logits = None
        if episode is not None:
            with torch.no_grad(), buffers_kept(model.buffers()):
                logits = self._forward(episode, "predict").cpu()
        model.head.start_scale(next(each for each in all_gather_object(logits) if each is not None))

    def _validate_start(self) -> None:
        """Score the weights before any update, so that no worse ones are kept as the best."""
        if self.runner.val_loop is None:
            return
        for hook in self.runner.hooks:
            if isinstance(hook, EMAHook):  # It copied the model before the pretrained weights were loaded.
                hook.ema_model.module.load_state_dict(self.runner.model.state_dict())
        with on_stop_signal(self._exit):  # There is nothing to save yet.
            self.runner.val_loop.run()

    def _rehearse(self, episode: Episode) -> str | None:
        """Run an episode and forget it, since the backward graph compiles only when it is first run."""
        model = self.runner.model
        try:
            with buffers_kept(model.buffers()):
                self._losses(episode)[0].backward()
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # No C compiler, or an old GPU. A fault of the model's own comes again.
            return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        finally:
            model.zero_grad()
        return None

    def _episodes(self, indices: list[int]) -> Generator[Episode, None, None]:
        model = self.runner.model
        if not self.cached_features:
            return self.dataloader.episodes(indices, model.device)
        extent = None if model.uses_tokens else 0

        def keep(features: Features) -> Features:
            return Features(features.tokens[:, :, :extent], features.pooled, features.extras)

        banks = fill_banks(self.runner, self.dataloader, range(len(self.dataset.clips)), keep)
        return (
            {"inputs": read_banks(banks, torch.from_numpy(each.clips)), "seed": each.seed, "classes": each.classes}
            for each in map(self.dataset.episode, indices)
        )

    def _samples(self, episode: Episode) -> dict[str, Any]:
        """Describe an episode as the recognizer takes it."""
        dataset, classes = self.dataset, list(map(int, episode["classes"]))
        names = [dataset.class_names[at] for at in classes] if self._name_rows is None else self._name_rows[classes]
        sizes = {"way": dataset.way, "shot": dataset.shot, "query": dataset.query}
        return {**sizes, "classes": classes, "names": names, "extras": episode.get("extras")}

    def _forward(self, episode: Episode, mode: str, **steps: Any) -> Any:
        model = self.runner.model
        torch.default_generator.manual_seed(episode["seed"])
        if model.device.type == "cuda":
            torch.cuda.manual_seed(episode["seed"])
        with self.runner.autocast():
            return model(episode["inputs"], {**self._samples(episode), **steps}, mode=mode)

    def _losses(self, episode: Episode) -> tuple[Tensor, dict[str, Tensor]]:
        """Return an episode's whole loss and its terms, added up as MMEngine does."""
        model, terms = self.runner.model, self._forward(episode, "loss", **self._passes.steps)
        if not any("loss" in name for name in terms):
            raise UserError(f"The model gives the terms {list(terms)}, but only those with 'loss' in their name train.")
        if list(terms) == ["loss"]:
            return terms["loss"].mean(), {"loss": terms["loss"].mean()}
        # The whole is logged as `loss`, so a term of that name gets another.
        return model.parse_losses({"loss_main" if name == "loss" else name: term for name, term in terms.items()})

    def _run_update(self, update: range, episodes: Iterator[Episode]) -> None:
        runner, model = self.runner, self.runner.model
        model.train()
        runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=None)
        statistics = NormStatistics(training_norms(model))
        started = time.perf_counter()
        terms, waited = self._accumulate(update, episodes)
        # The one point in an update at which the CPU waits for the GPU.
        own = dict(zip(terms, torch.stack(list(terms.values())).tolist(), strict=True)) if terms else {}
        shares = all_gather_object((own, self._signalled, waited))
        if any(signalled for _, signalled, _ in shares):
            statistics.restore()
            self._save_and_exit()
        totals = {name: sum(share.get(name, 0.0) for share, *_ in shares) for each, *_ in shares for name in each}
        sum_gradients(model.parameters())
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        if not (math.isfinite(totals["loss"]) and torch.nn.utils.get_total_norm(gradients, math.inf).isfinite()):
            raise UserError(
                f"The loss or its gradient is not finite in episodes {update.start} to {update.stop - 1}. Lower "
                "optim_wrapper.optimizer.lr or model.backbone.lr_mult, or set precision=float32."
            )
        statistics.merge()
        runner.optim_wrapper.step()
        runner.optim_wrapper.zero_grad()
        seconds = time.perf_counter() - started
        if self.iter and not self.cached_features:  # The first update fills the loader's queue, and may compile.
            self._wait_warning.add(max(wait for *_, wait in shares), seconds)
        self._episodes_before, self.episodes_done, self.updates_done = self.episodes_done, update.stop, self.iter + 1
        queries = self.dataset.way * self.dataset.query
        outputs = {name: total / queries if "loss" in name else total for name, total in totals.items()}
        outputs["loader_wait"] = waited
        runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=None, outputs=outputs)
        self.iter += 1
        runner.call_hook("after_update")

    def _accumulate(self, update: range, episodes: Iterator[Episode]) -> tuple[dict[str, Tensor], float]:
        """Add up the gradients of this process's episodes; return their share of each term, and the wait for data."""
        totals: dict[str, Tensor] = {}
        waited = 0.0
        for _ in progress(own_share(update), "Update", unit="episode", leave=False, disable=get_dist_info()[0] > 0):
            if self._signalled:
                break
            asked = time.perf_counter()
            episode = next(episodes)
            waited += time.perf_counter() - asked
            loss, terms = self._losses(episode)
            self.runner.optim_wrapper.backward(loss / len(update))
            for name, term in terms.items():
                totals[name] = totals.get(name, 0.0) + term.detach().to(loss.device, torch.float32) / len(update)
        return totals, waited

    def _validate_if_due(self) -> None:
        if self.runner.val_loop is not None and self.passed(self.val_interval):
            # Once a checkpoint of these weights is written, a SIGTERM need not wait for the validation.
            barrier()
            saved = self.iter in numbered_checkpoints(self.runner.work_dir)
            with on_stop_signal(self._exit if saved else self._note_signal):
                if saved and self._signalled:
                    self._exit()
                self.runner.val_loop.run()

    def _note_signal(self) -> None:
        self._signalled = True

    def _save_and_exit(self) -> None:
        self.runner.call_hook("before_stop")
        if self.iter not in numbered_checkpoints(self.runner.work_dir):  # MMEngine's own hook knows no stop.
            self.runner.save_checkpoint(self.runner.work_dir, f"iter_{self.iter}.pth")
        barrier()  # A process that left early would have the launcher kill the one that is saving.
        self._exit()

    def _exit(self) -> None:
        self.runner.logger.info(f"Stopped by a signal after {self.episodes_done} episodes. Go on with --resume.")
        raise SystemExit(STOPPED)
