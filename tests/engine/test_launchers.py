"""Several processes, signals and the toolbox's own commands. Everything runs on loopback."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sact_mm.engine import load_config
from sact_mm.experiments import jobs
from tests.helpers import BIN, ROOT, assert_same_weights, free_port, run

TOOLS = ROOT / "tools"
ROUNDING = {"rtol": 1e-4, "atol": 1e-5}
# As Slurm's does, it passes SIGUSR1 on to its tasks, and kills them on SIGTERM.
SRUN = """#!/usr/bin/env bash
echo "$@" > srun_args
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
for ((rank = 0; rank < tasks; rank++)); do
    SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_NTASKS=$tasks SLURM_NODELIST=here "$@" &
    pids+=($!)
done
trap 'kill -USR1 ${pids[@]}' USR1
trap 'kill -KILL ${pids[@]}' TERM
for pid in "${pids[@]}"; do while wait "$pid"; status=$?; kill -0 "$pid" 2>/dev/null; do :; done; done
exit $status
"""
# Pauses a run in its third update, so that a test can signal it there.
PAUSE = """
import pathlib, time
from mmaction.registry import HOOKS
from mmengine.hooks import Hook

@HOOKS.register_module()
class Pause(Hook):
    def __init__(self, fail=False):
        self.fail = fail

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if self.fail and runner.rank == 1:
            raise RuntimeError("rank 1 failed")
        if batch_idx == 3:
            pathlib.Path("paused").touch()
            time.sleep(2)
"""


def launcher_env(**more):
    return {"PYTHON": sys.executable, "PORT": free_port(), **more}


def paused_config(config, **options):
    Path("pause.py").write_text(PAUSE)
    Path("paused_config.py").write_text(
        f"_base_ = [{str(config)!r}]\ncustom_imports = dict(imports=['pause'])\n"
        f"custom_hooks = [dict(type='Pause', **{options})]"
    )
    return "paused_config.py"


def per_episode(work_dir):
    return json.loads(Path(work_dir, "results.json").read_text())["per_episode"]


def test_two_nodes_and_three_processes_give_the_same_updates_and_statistics(config, trained):
    # The last update has one episode, so some processes have none.
    script, flags, env = ["bash", TOOLS / "dist_train.sh", config], ["--work-dir", "my run"], launcher_env(NNODES="2")
    with subprocess.Popen([*script, "1", *flags], env={**os.environ, **env, "NODE_RANK": "1"}) as second:
        try:
            output = run(*script, 2, *flags, env=env).stdout
            assert "3 x cpu" in output and "do not divide" in output and second.wait(60) == 0
        finally:
            second.terminate()
    assert_same_weights("my run/iter_4.pth", trained / "iter_4.pth", **ROUNDING)


def test_two_processes_test_the_same_episodes(config, cfg, trained):
    size = ["--episodes", 1025]  # Three batches, the last of one episode.
    run("bash", TOOLS / "dist_test.sh", config, trained / "best.pth", 2, "--work-dir", "two", *size, env=launcher_env())
    jobs.test(cfg, trained / "best.pth", work_dir="one", episodes=1025)
    assert per_episode("two") == per_episode("one") and len(set(per_episode("one"))) > 1


@pytest.fixture
def slurm(tmp_path):
    for name, text in {"srun": SRUN, "scontrol": "#!/bin/sh\necho 127.0.0.1"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    return launcher_env(GPUS="2", SRUN_ARGS="--qos=low --time=5", PATH=path, MASTER_PORT=free_port())


def test_the_slurm_script_tests(config, trained, slurm):
    run("bash", TOOLS / "slurm_test.sh", "gpu", "my job", config, trained / "best.pth", env={**slurm, "GPUS": "1"})
    assert "--partition=gpu --job-name=my job --gres=gpu:1 --ntasks=1" in Path("srun_args").read_text()
    assert len(per_episode("work_dirs/small")) == 21


def test_a_process_that_fails_ends_the_job(config):
    env = launcher_env(PYTHONPATH=".")
    done = run("bash", TOOLS / "dist_train.sh", paused_config(config, fail=True), 2, env=env, check=False, timeout=150)
    assert done.returncode != 0 and "rank 1 failed" in done.stderr


@pytest.mark.parametrize(
    ("start", "sign", "saved"), [("slurm", signal.SIGTERM, 3), ("dist", signal.SIGTERM, 3), ("sact", signal.SIGKILL, 2)]
)
def test_a_signalled_job_resumes_exactly(config, cfg, trained, slurm, start, sign, saved):
    command = {
        "slurm": ["bash", TOOLS / "slurm_train.sh", "gpu", "job", paused_config(config)],
        "dist": ["bash", TOOLS / "dist_train.sh", paused_config(config), "1"],
        "sact": [BIN / "sact", "train", paused_config(config)],
    }[start] + ["--work-dir", "run", "--cfg-options", "data.num_workers=1"]
    with subprocess.Popen(command, env={**os.environ, **slurm, "PYTHONPATH": "."}, start_new_session=True) as job:
        while not Path("paused").exists():
            assert job.poll() is None
            time.sleep(0.05)
        os.killpg(job.pid, sign)  # The loader's workers get it too.
        assert job.wait(60) != 0
    assert Path(Path("run/last_checkpoint").read_text()).name == f"iter_{saved}.pth"
    jobs.train(cfg, work_dir="run", resume="auto")
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth", **(ROUNDING if start == "slurm" else {}))


def test_mim_trains_and_tests_with_mmactions_scripts(cfg, trained):
    cfg.optim_wrapper.clip_grad = load_config("sact_r50_ucf_5w5s").optim_wrapper.clip_grad
    cfg.optim_wrapper.clip_grad.max_norm = 1e9
    cfg.dump("flat.py")  # MMAction2's scripts read a config before they import its plugin, so `sact_mm::` is unknown.
    done = run("mim", "train", "mmaction", "flat.py", "--work-dir", "run", "--amp")
    assert_same_weights("run/iter_4.pth", trained / "iter_4.pth")
    # A normal run prints only progress and results.
    lines = [line for line in done.stdout.splitlines() if line.strip() and not line.startswith("Training ")]
    assert len(lines) < 15 and all(" - INFO - " in line for line in lines)
    run("mim", "test", "mmaction", "flat.py", "--checkpoint", "run/best.pth", "--work-dir", "run", "--dump", "a.pkl")
    assert per_episode("run") == jobs.test(cfg, "run/best.pth", work_dir="ours").test_loop.results["per_episode"]
    assert len(pickle.loads(Path("a.pkl").read_bytes())) == 21


@pytest.mark.gpu
def test_one_nccl_process_trains(config):
    done = run("bash", TOOLS / "dist_train.sh", config, 1, "--work-dir", "run", env=launcher_env())
    assert "1 x cuda" in done.stdout and Path("run/best.pth").exists()
