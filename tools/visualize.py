"""Draw where SA-CT's attention goes, for a test episode or for your own files."""

import argparse
from pathlib import Path

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument("checkpoint", nargs="?", help="the trained weights; without them, the head is untrained")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the PNG files")
    parser.add_argument("--episode", type=cli.seed, default=0, help="a test episode: one figure a class (default: 0)")
    parser.add_argument("--query", metavar="FILE", help="a video, in place of an episode")
    parser.add_argument("--support", nargs="+", metavar="FILE", help="videos of one class, to go with --query")
    parser.add_argument("--time", type=int, help="the head's frame index (default: the middle)")
    parser.add_argument("--patch", nargs=2, type=int, metavar=("ROW", "COL"), help="default: the one that changes most")
    cli.add_config_options(parser)
    args = parser.parse_intermixed_args()
    if bool(args.query) != bool(args.support):
        parser.error("--query and --support go together")

    import sact_mm.compat  # noqa: F401
    from sact_mm.datasets.transforms import build_pipeline
    from sact_mm.engine import load_config, load_model
    from sact_mm.engine.devices import choose_device
    from sact_mm.engine.loading import EpisodeLoader
    from sact_mm.visualization.attention import draw_attention

    cfg = load_config(args.config, args.cfg_options)
    if args.query:
        pipeline = build_pipeline(cfg.test_dataloader.dataset.pipeline)
        figures = {"attention": [pipeline({"filename": name, "label": 0}) for name in (args.query, *args.support)]}
    else:
        dataset = EpisodeLoader(cfg.test_dataloader, "test_dataloader", None).dataset
        episode = dataset.episode(args.episode)
        figures = {
            f"episode{args.episode}_class{label}": [dataset.run_pipeline(at) for at in (query[0], *support)]
            for label, (query, support) in enumerate(zip(episode.query, episode.support, strict=True))
        }
    model = load_model(cfg, args.checkpoint, choose_device(), allow_untrained=True)
    for name, (query, *support) in figures.items():
        path = args.out / f"{name}.png"
        draw_attention(model, query, support, path, time=args.time, patch=args.patch, trained=bool(args.checkpoint))
        print(f"Wrote {path}")


if __name__ == "__main__":
    cli.run(main)
