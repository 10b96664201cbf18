"""Fine-tune SA-CT under its shipped optimiser and under the AdamW recipe, beside heads that need no training.

It writes the data and the configs, and then prints and runs a `sact grid` for each backbone. Run it again to go on.
"""

import argparse
from pathlib import Path

from benchmarks.study import published_split, sact
from sact_mm import cli
from sact_mm.utils.files import write_text
from sact_mm.video.finding import find_clips

BACKBONES: dict[str, dict[str, str | float]] = {
    "r18": {"type": "timm.resnet18.a1_in1k"},
    "vitti": {"type": "timm.vit_tiny_patch16_224.augreg_in21k_ft_in1k", "lr_mult": 0.1},  # As the shipped ViTs have.
}
# Each row's model file, schedule file, and settings of the backbone and of the head.
ROWS: dict[str, tuple[str, str, dict[str, bool], dict[str, bool]]] = {
    "pn": ("pn", "sgd_metric", {"frozen": True}, {}),
    "otam": ("otam", "sgd_metric", {"frozen": True}, {}),
    "bimhm": ("bimhm", "sgd_metric", {"frozen": True}, {}),
    "ridge": ("ridge", "sgd_metric", {"frozen": True}, {}),
    "sact-sgd": ("sact", "sgd_clipped", {}, {}),
    "sact-adamw": ("sact", "adamw_warmup", {"frozen_statistics": True}, {"learned_scale": True, "zero_cpe": True}),
}
CONFIG = """\
_base_ = [
    "sact_mm::_base_/models/{model}.py",
    "sact_mm::_base_/datasets/custom.py",
    "sact_mm::_base_/schedules/{schedule}.py",
    "sact_mm::_base_/default_runtime.py",
]
precision = "float32"
model = dict(backbone={backbone!r}, head={head!r}, image_size=112)
read = dict(type="ReadClip", short_side=128)
training = [dict(read, jitter=True), dict(type="RandomCrop", size=112), dict(type="Flip")]
data = dict(data_root={data!r}, pipeline=[read, dict(type="CenterCrop", crop_size=112)])
train_dataloader = dict(num_workers=0, dataset=dict(data, shot=2, query=2, episodes=400, pipeline=training))
val_dataloader = dict(num_workers=0, dataset=dict(data, episodes=300))
test_dataloader = dict(num_workers=0, dataset=dict(data, episodes=1_000))
train_cfg = dict(episodes_per_update=2, val_interval=100)
"""


def recording(clip: Path) -> str:
    """Name a clip's source: it is `v_<class>_g<source>_c<clip>` in UCF101, and `<source>_<class>_...` in HMDB51."""
    if clip.name.startswith(f"v_{clip.parent.name}_g"):
        return clip.stem.rpartition("_c")[0]
    return clip.name.rpartition(f"_{clip.parent.name}_")[0] or clip.name


def prepare(videos: Path, out: Path) -> None:
    """Keep one clip of each recording in a held-out class, so that no query has its own recording as support."""
    for split, names in published_split(videos, out / "classes").items():
        for name in names:
            clips = find_clips(videos / name)
            if split != "train":
                clips = list({recording(clip): clip for clip in clips}.values())
            (out / "videos" / name).mkdir(parents=True, exist_ok=True)
            for clip in clips:
                if not (link := out / "videos" / name / clip.name).is_symlink():
                    link.symlink_to(clip.resolve())
    options = ["--out", out / "data", "--classes", out / "classes", "--short-side", 128]
    sact("prepare_data", "custom", out / "videos", *options)


def write_configs(backbone: str, out: Path) -> list[Path]:
    """Write each row's config, and return their paths."""
    paths = {name: out / "configs" / f"{name}_{backbone}.py" for name in ROWS}
    for name, (model, schedule, tuning, head) in ROWS.items():
        parts = {"model": model, "schedule": schedule, "backbone": {**BACKBONES[backbone], **tuning}, "head": head}
        write_text(paths[name], CONFIG.format(data=str(out / "data"), **parts))
    return list(paths.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder per class, named as in HMDB51 or UCF101")
    parser.add_argument("--out", type=Path, required=True, help="where to write the data, the runs and their results")
    parser.add_argument("--backbones", nargs="+", choices=BACKBONES, default=list(BACKBONES))
    parser.add_argument("--seeds", nargs="+", type=cli.seed, default=[0, 1, 2])
    cli.add_config_options(parser)
    args = parser.parse_args()
    if not (args.out / "data" / "index.json").exists():
        prepare(args.videos, args.out)
    options = ["--cfg-options", *args.cfg_options] if args.cfg_options else []
    for backbone in args.backbones:
        configs = write_configs(backbone, args.out)
        sact("grid", *configs, "--seeds", *args.seeds, "--out", args.out / backbone, *options)
    # A grid trains whatever has weights, so untrained SA-CT is tested apart. That comes last, because a grid forks,
    # which torch's threads do not survive.
    for backbone in args.backbones:
        config, out = args.out / "configs" / f"sact-sgd_{backbone}.py", args.out / backbone
        for seed in args.seeds:
            start = ["--cfg-options", f"randomness.seed={seed}", *args.cfg_options]
            sact("test", config, "--work-dir", out / f"untrained_seed{seed}", *start)
        sact("compare", *sorted(path.parent for path in out.glob("[!.]*/results.json")))


if __name__ == "__main__":
    cli.run(main)
