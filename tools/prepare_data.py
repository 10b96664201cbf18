"""Check a data set's videos, and write its lists and frame store."""

import argparse

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "dataset",
        help="ucf101, hmdb51, kinetics100, ssv2_small, ssv2_full, gym99, epic_kitchens, diving48, demo or custom",
    )
    parser.add_argument(
        "source", nargs="?", help="the unpacked download; for custom, a folder per class or an annotation file"
    )
    parser.add_argument("--out", required=True, help="where to write; configs read $SACT_DATA/<dataset>")
    parser.add_argument("--classes", metavar="DIR", help="{train,val,test}_classes.txt, in place of the published ones")
    cli.add_group_pattern(parser)
    parser.add_argument("--fps", type=float, help="for annotations: the rate of frame folders and of Label Studio")
    parser.add_argument("--test-only", action="store_true", help="make every clip of custom data a test clip")
    parser.add_argument("--skip-bad", action="store_true", help="leave unusable clips out, and record that")
    parser.add_argument("--keep-lists", action="store_true", help="prepare the clips that your lists in --out name")
    parser.add_argument("--no-store", dest="store", action="store_false", help="write no frame store")
    parser.add_argument(
        "--short-side", type=cli.positive, help="size of the stored frames (default: 256; at most 1080)"
    )
    parser.add_argument("--workers", type=cli.positive, help="clips to decode at once (default: one for each core)")
    args = parser.parse_args()

    from sact_mm.datasets.prepare import prepare_data

    prepare_data(**vars(args))


if __name__ == "__main__":
    cli.run(main)
