"""Score a model on episodes of the test classes, and write results.json."""

import argparse
import pickle
from pathlib import Path

from sact_mm import cli
from sact_mm.utils.files import atomic_path
from sact_mm.utils.targets import check_target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    parser.add_argument("checkpoint", nargs="?", help="not needed for a head without weights on a pretrained backbone")
    parser.add_argument("--way", type=cli.positive, help="classes in an episode")
    parser.add_argument("--shot", type=cli.positive, help="support clips of each class")
    parser.add_argument(
        "--class-shots", nargs="+", type=cli.positive, metavar="SHOT", help="unequal shots: one for each class"
    )
    parser.add_argument(
        "--open-set", action="store_true", help="add queries of other classes; report AUROC, AUPR, OSCR"
    )
    parser.add_argument("--episodes", type=cli.positive, help="episodes to score")
    parser.add_argument("--seed", type=cli.seed, help="chooses the episodes (default: 0)")
    parser.add_argument(
        "--vary",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change options of the head that shape no weight, as in model.head.temperature=2; results record it",
    )
    parser.add_argument("--allow-seen-classes", action="store_true", help="test on training classes, and record that")
    parser.add_argument("--dump", metavar="FILE.pkl", help="save each episode's clips, logits and predictions")
    parser.add_argument("--figure-format", choices=["png", "pdf"], default="png", help="of the figures (default: png)")
    parser.add_argument("--show-dir", help="draw the confusion matrix, accuracy by class and the worst episodes here")
    parser.add_argument("--show", action="store_true", help="draw them in <work dir>/figures; no window opens")
    parser.add_argument("--interval", type=int, help="no effect: the worst episodes are drawn")
    parser.add_argument("--wait-time", type=float, help="no effect: no window opens")
    cli.add_job_options(parser)
    args = parser.parse_intermixed_args()
    if args.dump and not args.dump.endswith((".pkl", ".pickle")):
        parser.error("--dump takes a .pkl file")
    if args.dump:
        check_target(Path(args.dump), "a dump of `sact test`", b"\x07classes")

    from sact_mm.engine import load_config
    from sact_mm.engine.config import parse_options
    from sact_mm.evaluation.compare import describe_result, marks
    from sact_mm.experiments import jobs

    cfg = load_config(args.config, args.cfg_options)
    if args.show or args.show_dir:
        from sact_mm.visualization.outcomes import draw_outcomes, outcome_paths

        figures = Path(args.show_dir or Path(jobs.work_dir_of(cfg, args.work_dir), "figures"))
        outcome_paths(figures, args.figure_format)
    runner = jobs.test(
        cfg,
        args.checkpoint,
        work_dir=args.work_dir,
        way=args.way,
        shot=args.shot,
        class_shots=args.class_shots,
        open_set=args.open_set,
        episodes=args.episodes,
        seed=args.seed,
        vary=parse_options(args.vary),
        allow_seen_classes=args.allow_seen_classes,
        launcher=args.launcher,
        device=args.device,
    )
    if runner.rank:
        return
    loop = runner.test_loop
    print(describe_result(loop.results))
    print(f"Wrote {Path(runner.work_dir, 'results.json')}")
    if args.dump:
        with atomic_path(args.dump) as partial:
            partial.write_bytes(pickle.dumps(loop.samples()))
    if args.show or args.show_dir:
        for path in draw_outcomes(loop.dataset, loop.outcomes, figures, args.figure_format, marks(loop.results)):
            print(f"Wrote {path}")


if __name__ == "__main__":
    cli.run(main)
