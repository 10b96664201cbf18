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

import numpy as np
import torch
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from sact_mm.engine.checkpoints import BEST
from sact_mm.errors import UserError
from sact_mm.evaluation.compare import data_label, describe_episodes, read_result
from sact_mm.experiments import jobs, reuse
from sact_mm.experiments.cells import Cell
from sact_mm.experiments.runs import group_seeds
from sact_mm.experiments.settings import describe_settings, differing_keys, telling_keys
from sact_mm.utils.files import check_writable, file_digest, write_json, write_text
from sact_mm.utils.tables import markdown_table
from sact_mm.utils.targets import check_target

HEADER = ("Backbone", "Mode", "Head", "Shot", "Accuracy", "Deviation over seeds", "Train s", "Test s", "Peak MiB")
COSTS = ("train_seconds", "test_seconds", "peak_mib")


def _peak_mib() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def _run_cell(name: str, cfg: Config, seed: int | None, folder: Path, inputs: reuse.Inputs) -> None:
    """Train with a seed, if there is one, and test. The record is written first, so that a stopped run has one."""
    import_modules_from_strings(**cfg.get("custom_imports", {"imports": []}))
    earlier = reuse.read_record(folder) if any(folder.glob("*.pth")) else {}
    costs = {key: earlier.get(key, 0.0) for key in COSTS}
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
    runner = jobs.test(cfg, None if seed is None else folder / BEST, work_dir=folder)
    write_json(folder / "results.json", {**runner.test_loop.results, "name": name})
    costs.update(test_seconds=time.perf_counter() - start, peak_mib=max(costs["peak_mib"], _peak_mib()))
    reuse.write_record(folder, inputs, **costs, results=file_digest(folder / "results.json"))


def _end_with_parent() -> None:
    """Stop a cell, as SIGTERM does, when the grid's own process is killed."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _run_apart(cell: Cell, seed: int, folder: Path, inputs: reuse.Inputs) -> None:
    """Run a cell in a process of its own, so that memory is measured and freed."""
    now = reuse.gather_inputs(cell.cfg, cell.model, cell.trains)
    if changed := differing_keys([{**each.contents, "the clips": each.settings["clips"]} for each in (inputs, now)]):
        raise UserError(f"Since the grid began, {' and '.join(changed)} changed. Run it again.")
    print(f"Running {folder.name}", flush=True)
    # Forking saves seconds of imports for each cell, but CUDA does not survive it.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    with ProcessPoolExecutor(1, context, initializer=_end_with_parent) as pool:
        try:
            pool.submit(_run_cell, cell.name, cell.cfg, seed if cell.trains else None, folder, inputs).result()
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
    for folder in outdated:
        print(f"Moved {folder.name} to {reuse.set_aside(folder)}", flush=True)


def _table(cells: Sequence[Cell], folders: Sequence[Sequence[Path]]) -> str:
    rows, notes, data = [], [], []
    for cell, own in zip(cells, folders, strict=True):
        groups = group_seeds([read_result(folder) for folder in own])
        settings = [group.settings for group in groups]
        apart = telling_keys(settings, differing_keys(settings))  # Such as the precision, on another GPU.
        for group in groups:
            records = [reuse.read_record(Path(run["path"]).parent) for run in group.runs]
            train, test, peak = (np.median([record[key] for record in records]) for key in COSTS)
            costs = [f"{train:.0f}" if cell.trains else "-", f"{test:.1f}", f"{peak:.0f}"]
            head = group.marked(f"{cell.head} ({describe_settings(group.settings, apart)})" if apart else cell.head)
            figures = [group.accuracy_cell(), group.seeds_cell(), *costs]
            rows.append([cell.backbone, cell.mode, head, str(cell.shot), *figures])
            data.append(data_label(group.first))
            notes.append(describe_episodes(group.first))
            notes += [f"{cell.name}: {doubt}" for doubt in group.doubts()]
    if len(set(data)) == 1:
        return markdown_table(HEADER, rows, dict.fromkeys(notes)) + "\n"
    rows = [[*row[:3], name, *row[3:]] for row, name in zip(rows, data, strict=True)]
    return markdown_table([*HEADER[:3], "Data", *HEADER[3:]], rows, dict.fromkeys(notes)) + "\n"


def run_grid(cells: Sequence[Cell], seeds: Sequence[int], out: Path, *, rerun_changed: bool = False) -> str:
    """Run the cells that are not finished, and write and return the table. Every cell is checked before any runs."""
    names = [cell.folder(out, 0) for cell in cells]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"Two cells would share {twice[0]}. Give each config, head and backbone a name of its own, "
            "and each data set its own --out; `sact table` joins them."
        )
    check_target(out / "table.md", "a grid's table", b"| Backbone | Mode | Head |")
    folders = [{seed: cell.folder(out, seed) for seed in (seeds if cell.trains else [0])} for cell in cells]
    inputs: dict[Path, reuse.Inputs] = {}
    for cell, own in zip(cells, folders, strict=True):
        inputs |= dict.fromkeys(own.values(), reuse.gather_inputs(cell.cfg, cell.model, cell.trains))
    for folder in inputs:
        check_writable(folder, folder=True)
    _settle_outdated(inputs, rerun_changed)
    for cell, own in zip(cells, folders, strict=True):
        for seed, folder in own.items():
            if reuse.is_finished(folder):
                print(f"Finished already: {folder.name}", flush=True)
            else:
                _run_apart(cell, seed, folder, inputs[folder])
    table = _table(cells, [list(own.values()) for own in folders])
    write_text(out / "table.md", table)
    return table
