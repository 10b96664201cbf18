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

    from sact_mm.classify.inferencer import DEFAULT_MODEL
    from sact_mm.classify.step_backbone import StepBackbone
    from sact_mm.engine import load_config
    from sact_mm.engine.checkpoints import build_model

    for name in args.configs or [DEFAULT_MODEL]:
        model = build_model(cfg := load_config(name, args.cfg_options))
        model.init_weights()
        if model.head.uses_names:
            model.head.embed_names(["an action"])  # A text encoder is fetched when it is first used.
        if cfg.get("step_model") is not None:
            StepBackbone.of(cfg, "cpu")
        source = model.backbone.source
        print(f"{name}: {f'{source} is on this machine' if source else 'needs no pretrained weights'}")


if __name__ == "__main__":
    cli.run(main)
