"""Running a study: every cell and seed in turn, going on where an earlier run stopped."""

import multiprocessing
import os
import resource
import signal
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from mmaction.registry import DATASETS
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from sact_mm.engine.running.protocol import check_protocol
from sact_mm.errors import UserError
from sact_mm.experiments import jobs, reuse
from sact_mm.experiments.cells import Cell, chosen_checkpoint
from sact_mm.experiments.grid_table import SIGNATURE, grid_table
from sact_mm.experiments.settings import differing_keys
from sact_mm.utils.files import check_writable, file_digest, write_json, write_text
from sact_mm.utils.parts import build_part
from sact_mm.utils.targets import check_target


def _peak_mib() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def _run_cell(
    name: str, cfg: Config, seed: int | None, trained_in: Path | None, folder: Path, inputs: reuse.Inputs
) -> None:
    """Train with a seed, if there is one, and test. The record is written first, so that a stopped run has one."""
    import_modules_from_strings(**cfg.get("custom_imports", {"imports": []}))
    earlier = reuse.read_record(folder) if any(folder.glob("*.pth")) else {}
    costs = {key: earlier.get(key, 0.0) for key in reuse.COSTS}
    reuse.write_record(folder, inputs, **costs)
    cfg.experiment_name, start = folder.name, time.perf_counter()
    if seed is not None and not costs["test_seconds"]:
        try:
            jobs.train(cfg, work_dir=folder, seed=seed, resume="auto")
        finally:
            costs["train_seconds"] += time.perf_counter() - start
            costs["peak_mib"] = max(costs["peak_mib"], _peak_mib())
            reuse.write_record(folder, inputs, **costs)
    start = time.perf_counter()
    runner = jobs.test(cfg, chosen_checkpoint(trained_in) if trained_in else None, work_dir=folder)
    write_json(folder / "results.json", {**runner.test_loop.results, "name": name})
    costs.update(test_seconds=time.perf_counter() - start, peak_mib=max(costs["peak_mib"], _peak_mib()))
    reuse.write_record(folder, inputs, **costs, results=file_digest(folder / "results.json"))


def _end_with_parent() -> None:
    """Stop a cell, as SIGTERM does, when the grid's own process is killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _run_apart(cell: Cell, seed: int, out: Path, inputs: reuse.Inputs) -> None:
    """Run a cell in a process of its own, so that memory is measured and freed."""
    folder, now = cell.folder(out, seed), reuse.gather_inputs(cell)
    if changed := differing_keys([{**each.contents, "the clips": each.settings["clips"]} for each in (inputs, now)]):
        raise UserError(f"Since the grid began, {' and '.join(changed)} changed. Run it again.")
    print(f"Running {folder.relative_to(out)}", flush=True)
    # Forking saves seconds of imports for each cell, but CUDA does not survive it.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    with ProcessPoolExecutor(1, context, initializer=_end_with_parent) as pool:
        try:
            job = cell.config(out, seed), seed if cell.trains else None, cell.training_folder(out, seed)
            pool.submit(_run_cell, cell.name, *job, folder, inputs).result()
        except BrokenProcessPool as error:
            raise UserError(f"The process of {folder.name} was killed. Run the grid again to go on.") from error


def _settle_outdated(inputs: dict[Path, reuse.Inputs], rerun: bool) -> None:
    """Refuse the folders whose inputs changed, or with ``rerun`` move them aside."""
    outdated = {folder: found for folder, own in inputs.items() if (found := reuse.changes(folder, own))}
    if outdated and not rerun:
        lines = "".join(f"\n  {folder}: {'; '.join(found)}" for folder, found in outdated.items())
        raise UserError(
            "These cells were run under other settings, code, weights or data. Pass --rerun-changed to set them "
            f"aside and run them afresh, or choose another --out.{lines}"
        )
    for folder in filter(Path.exists, outdated):  # A further test moves with its cell.
        print(f"Moved {folder.name} to {reuse.set_aside(folder)}", flush=True)


def _in_order(cells: Sequence[Cell], out: Path) -> list[Cell]:
    """Put each earlier stage before the cells that start from it, once."""
    by_folder: dict[Path, Cell] = {}
    for cell in (each for last in cells for each in last.with_stages()):
        folder = cell.folder(out, 0)
        if by_folder.setdefault(folder, cell).cfg.to_dict() != cell.cfg.to_dict():
            raise UserError(
                f"Two cells would share {folder}. Give each config, head, backbone and folder of --test-on a name "
                "of its own, and each training set its own --out; `sact table` joins them."
            )
    return list(by_folder.values())


def _check_test(cfg: Config) -> None:
    """Refuse episodes that the test's data cannot give, before hours of training."""
    dataset = build_part(DATASETS, "test_dataloader.dataset", cfg.test_dataloader.dataset)
    check_protocol(dataset, cfg.test_cfg.get("open_set", False), cfg.test_cfg.get("class_shots"))


def run_grid(cells: Sequence[Cell], seeds: Sequence[int], out: Path, *, rerun_changed: bool = False) -> str:
    """Run the cells that are not finished, and write and return the table. Every cell is checked before any runs."""
    cells = _in_order(cells, out)
    check_target(out / "table.md", "a grid's table", SIGNATURE)
    folders = [{seed: cell.folder(out, seed) for seed in (seeds if cell.has_seeds else [0])} for cell in cells]
    inputs: dict[Path, reuse.Inputs] = {}
    for cell, own in zip(cells, folders, strict=True):
        inputs |= dict.fromkeys(own.values(), reuse.gather_inputs(cell))
        _check_test(cell.cfg)
    for folder in inputs:
        check_writable(folder, folder=True)
    _settle_outdated(inputs, rerun_changed)
    for cell, own in zip(cells, folders, strict=True):
        for seed, folder in own.items():
            if reuse.is_finished(folder):
                print(f"Finished already: {folder.relative_to(out)}", flush=True)
            else:
                _run_apart(cell, seed, out, inputs[folder])
    table = grid_table(cells, [list(own.values()) for own in folders])
    write_text(out / "table.md", table)
    return table
