"""Write a saved classifier as one ONNX file, which `sact classify` runs without torch."""

import argparse

from sact_mm import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classifier", metavar="CLASSIFIER.safetensors", help="what `sact classify --save` wrote")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    parser.add_argument(
        "--precision",
        choices=["auto", "int8", "float32"],
        default="auto",
        help="of the backbone (default: int8, unless that loses accuracy on the examples)",
    )
    parser.add_argument("--model", metavar="CONFIG", help="its config, if the classifier asks for one")
    parser.add_argument("--weights", metavar="CHECKPOINT", help="its checkpoint, if that has moved")
    args = parser.parse_args()

    from sact_mm.apis import FewShotInferencer
    from sact_mm.classify.onnx_writer import check_target, describe_export, export

    check_target(args.out)
    classifier = FewShotInferencer.load(args.classifier, args.model, args.weights, "cpu", show_progress=True)
    print(*describe_export(export(classifier, args.out, args.precision), args.out), sep="\n  ")


if __name__ == "__main__":
    cli.run(main)
