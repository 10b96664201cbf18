"""Train a few-shot model, keeping the checkpoint that is best on the validation classes."""

import argparse

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument("--episodes", type=cli.positive, help="training episodes, over all processes")
    parser.add_argument("--val-episodes", type=cli.positive, help="episodes in each validation")
    parser.add_argument("--resume", nargs="?", const="auto", metavar="PATH", help="go on from PATH, or from the latest")
    parser.add_argument("--no-validate", action="store_true", help="never validate, and so keep no best checkpoint")
    parser.add_argument("--seed", type=cli.seed, help="seeds the weights and the training episodes (default: 0)")
    parser.add_argument("--deterministic", action="store_true", help="use only deterministic GPU kernels")
    parser.add_argument("--amp", action="store_true", help="set precision=auto, which is the shipped configs' default")
    parser.add_argument("--auto-scale-lr", action="store_true", help="no effect: an update's size never changes")
    parser.add_argument("--diff-rank-seed", action="store_true", help="no effect: each episode has its own seed")
    cli.add_job_options(parser)
    args = parser.parse_intermixed_args()

    from sact_mm.engine import load_config
    from sact_mm.experiments import jobs

    if args.amp:
        args.cfg_options.append("precision=auto")
    jobs.train(
        load_config(args.config, args.cfg_options),
        work_dir=args.work_dir,
        resume=args.resume,
        episodes=args.episodes,
        val_episodes=args.val_episodes,
        validate=not args.no_validate,
        seed=args.seed,
        deterministic=args.deterministic,
        launcher=args.launcher,
        device=args.device,
    )


if __name__ == "__main__":
    cli.run(main)
