"""Train and test every combination of heads, backbones, modes, shots and seeds, and write the table."""

import argparse
from pathlib import Path

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="An axis left out keeps each config's own value.")
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="gives the data and the training recipe")
    parser.add_argument("--out", type=Path, required=True, help="run again with the same folder to skip finished cells")
    parser.add_argument("--heads", nargs="+", default=[], help="names in configs/_base_/models, or files like them")
    parser.add_argument("--backbones", nargs="+", default=[], help="names in configs/_base_/backbones, or files")
    parser.add_argument("--modes", nargs="+", default=[], choices=["frozen", "finetuned"])
    parser.add_argument(
        "--shots", nargs="+", default=[], type=cli.positive, help="tested at each, and trained by its recipe"
    )
    parser.add_argument("--ways", nargs="+", default=[], type=cli.positive, help="also test the weights at each")
    parser.add_argument(
        "--test-on", nargs="+", default=[], metavar="FOLDER", help="also test them on each folder of prepared data"
    )
    parser.add_argument("--open-set", action="store_true", help="make those further tests open-set ones")
    parser.add_argument(
        "--after", nargs="+", default=[], metavar="CONFIG", help="stages that train first; each hands on its backbone"
    )
    parser.add_argument("--with-neck", action="store_true", help="a stage hands on its neck too")
    parser.add_argument("--seeds", nargs="+", default=[0], type=cli.seed, help="training seeds (default: 0)")
    parser.add_argument(
        "--rerun-changed",
        action="store_true",
        help="set aside the cells whose settings, code, weights or data changed, and run them afresh",
    )
    cli.add_config_options(parser)
    args = parser.parse_args()
    if args.with_neck and not args.after:
        parser.error("--with-neck needs --after")

    from sact_mm.experiments.cells import plan_cells
    from sact_mm.experiments.grid import run_grid
    from sact_mm.experiments.retests import plan_retests

    axes = args.heads, args.backbones, args.modes, args.shots, args.cfg_options
    cells = []
    for config in args.configs:
        for cell in plan_cells(config, *axes, args.after, args.with_neck):
            cells += [cell, *plan_retests(cell, args.test_on, args.ways, args.open_set)]
    print(run_grid(cells, args.seeds, args.out, rerun_changed=args.rerun_changed))


if __name__ == "__main__":
    cli.run(main)
