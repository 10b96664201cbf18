"""Download a config's pretrained weights ahead of time, for machines with no network."""

import argparse

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "configs", nargs="*", metavar="CONFIG", help="files or names (default: the model of `classify`)"
    )
    cli.add_config_options(parser)
    args = parser.parse_args()

    from sact_mm.apis.inferencer import DEFAULT_MODEL
    from sact_mm.engine import load_config
    from sact_mm.engine.checkpoints import build_model
    from sact_mm.models.backbones.weights import fetch_weights

    for name in args.configs or [DEFAULT_MODEL]:
        backbone = build_model(load_config(name, args.cfg_options)).backbone
        backbone.init_weights()
        print(f"{name}: {fetch_weights(backbone.source) if backbone.source else 'needs no pretrained weights'}")


if __name__ == "__main__":
    cli.run(main)
