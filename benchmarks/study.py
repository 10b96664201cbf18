"""Train each head on a frozen backbone's cached features, and compare it with itself untrained and with PN-FSAR.

It prints each `sact` command and runs it in this process, which saves importing torch a hundred times.
"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from sact_mm import cli
from sact_mm.datasets.lists import SPLITS, read_names
from sact_mm.datasets.prepare.sources import LISTS

SEEDS, SHOTS = (0, 1, 2), (1, 5)
NARROW = {"key_dim": 128, "value_dim": 128}
# Each row's backbone file, neck, head and learning rate. One without a rate has no weights.
ROWS: dict[str, tuple[str, str | None, dict[str, Any], float | None]] = {
    "pn": ("dinov2s", None, {"type": "PNHead"}, None),
    "pn-patchmean": ("dinov2s", None, {"type": "PNHead", "patch_mean": True}, None),
    "bimhm": ("dinov2s", None, {"type": "BiMHMHead"}, None),
    "trx": ("dinov2s", None, {"type": "TRXHead", **NARROW}, 3e-4),
    "hyrsm": ("dinov2s", None, {"type": "HyRSMHead"}, 1e-4),
    "sact": ("dinov2s", "TMixer", {"type": "SCAHead", **NARROW}, 3e-4),
    "strm": ("dinov2s", None, {"type": "STRMHead", **NARROW}, 3e-4),
    "molo": ("dinov2s", None, {"type": "MoLoHead", "reconstruction_weight": 0}, 1e-4),
    "pn-clip": ("clip", None, {"type": "PNHead"}, None),
    "clipfsar": ("clip", None, {"type": "CLIPFSARHead"}, 1e-4),
}
CONFIG = """\
_base_ = ["sact_mm::sact_dinov2s_ucf_5w5s.py", "sact_mm::_base_/backbones/{backbone}.py"]
model = dict(
    backbone=dict(_base_.pop("backbone"), _delete_=True, frozen=True),
    neck={neck!r},
    head=dict({head!r}, _delete_=True),
    image_size=112,
)
pipeline = [dict(type="ReadClip", short_side=128), dict(type="CenterCrop", crop_size=112)]
data = dict(data_root={data!r}, shot=1, pipeline=pipeline)
train_dataloader = dict(num_workers=0, dataset=dict(data, query=2, episodes=200))
val_dataloader = dict(num_workers=0, dataset=dict(data, episodes=300))
test_dataloader = dict(num_workers=0, dataset=dict(data, episodes=1_000))
train_cfg = dict(episodes_per_update=1, val_interval=50)
optim_wrapper = dict(_delete_=True, type="OptimWrapper", optimizer=dict(type="AdamW", lr={rate}, fused=True))
"""


def sact(*arguments: object) -> None:
    command = ["sact", *map(str, arguments)]
    print(f"$ {shlex.join(command)}", flush=True)
    with mock.patch.object(sys, "argv", command):
        try:
            cli.main()
        except SystemExit as end:
            if end.code:
                raise


def published_split(videos: Path, lists: Path) -> dict[str, list[str]]:
    """Give each class the split that it has in HMDB51's or UCF101's published lists, and write that to a folder."""
    lists.mkdir(parents=True, exist_ok=True)
    classes = {}
    for split in SPLITS:
        name = f"{split}_classes.txt"
        listed = [each for benchmark in ("hmdb51", "ucf101") for each in read_names(LISTS / benchmark / name)]
        classes[split] = [each for each in listed if (videos / each).is_dir()]
        (lists / name).write_text("".join(f"{each}\n" for each in classes[split]))
    return classes


def prepare(videos: Path, out: Path) -> None:
    published_split(videos, out / "classes")
    sact("prepare_data", "custom", videos, "--out", out / "data", "--classes", out / "classes", "--short-side", 128)


def run_row(name: str, out: Path) -> None:
    backbone, neck, head, rate = ROWS[name]
    config, parts = out / f"{name}.py", {"neck": neck and {"type": neck}, "head": head}
    config.write_text(CONFIG.format(backbone=backbone, data=str(out / "data"), rate=rate or 0, **parts))
    for seed in SEEDS if rate else SEEDS[:1]:
        starts: dict[str, list[object]] = {"untrained": ["--cfg-options", f"randomness.seed={seed}"]}
        if rate:
            sact("train", config, "--seed", seed, "--work-dir", out / "training" / f"{name}_{seed}")
            starts["trained"] = [out / "training" / f"{name}_{seed}" / "best.pth"]
        for shot in SHOTS:
            for state, start in starts.items():
                sact("test", config, *start, "--shot", shot, "--work-dir", out / f"{shot}shot/{name}_{state}_{seed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder per class, named as in HMDB51 or UCF101")
    parser.add_argument("--out", type=Path, required=True, help="where to write the data, the runs and their results")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="run only these, beside any earlier ones")
    args = parser.parse_args()
    prepare(args.videos, args.out)
    for name in args.rows:
        run_row(name, args.out)
    for shot in SHOTS:
        sact("compare", *(run for name in ROWS for run in sorted(args.out.glob(f"{shot}shot/{name}_*"))))


if __name__ == "__main__":
    cli.run(main)
