"""Pictures of a test run: the confusion matrix, accuracy by class and the worst episodes."""

from pathlib import Path

import numpy as np

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.evaluation.outcomes import Outcomes
from sact_mm.visualization.canvas import canvas, shorten

WORST_EPISODES = 5
MOST_CLIPS = 5


def _confusion(path: Path, names: list[str], outcomes: Outcomes) -> None:
    counts = outcomes.confusion(len(names))
    shares = 100 * counts / np.maximum(1, counts.sum(1, keepdims=True))
    side = min(30.0, 3.5 + 0.3 * len(names))
    with canvas(path, side + 1, side) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=100), label="% of the class's queries")
        labels = [shorten(name, 40) for name in names]
        axes.set_xticks(range(len(names)), labels, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), labels)
        axes.set(xlabel="Predicted", ylabel="True", title="Confusion over all episodes")
        for row, col in np.argwhere(shares >= 0.5):
            colour = "white" if shares[row, col] > 60 else "black"
            axes.text(col, row, f"{shares[row, col]:.0f}", ha="center", va="center", color=colour, fontsize=7)


def _per_class(path: Path, names: list[str], outcomes: Outcomes) -> None:
    ranked = sorted(outcomes.per_class(names).items(), key=lambda item: item[1])
    with canvas(path, 7, min(60.0, 1.2 + 0.25 * len(ranked))) as figure:
        axes = figure.subplots()
        bars = axes.barh(range(len(ranked)), [value for _, value in ranked])
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set_yticks(range(len(ranked)), [shorten(name, 50) for name, _ in ranked])
        axes.set(xlim=(0, 110), xticks=range(0, 101, 20), xlabel="Accuracy (%)", title="Accuracy by class")


def _episode(path: Path, dataset: EpisodicDataset, outcomes: Outcomes, index: int) -> None:
    classes, support, query, predicted = (part[index] for part in outcomes)
    names = [shorten(dataset.class_names[position], 24) for position in classes]
    support, query = support[:, :MOST_CLIPS], query[:, :MOST_CLIPS]
    shots, columns = support.shape[1], support.shape[1] + query.shape[1]
    with canvas(path, max(5.0, 2.2 * columns), 0.5 + 1.15 * len(classes)) as figure:
        figure.suptitle(f"Episode {index}: {outcomes.per_episode[index]:.0f}% correct. Three frames of each clip.")
        for label, row in enumerate(figure.subplots(len(classes), columns)):
            for at, (axes, position) in enumerate(zip(row, [*support[label], *query[label]], strict=True)):
                frames = dataset.load([position])[0].numpy()
                axes.imshow(np.concatenate(frames[[0, len(frames) // 2, -1]], axis=1))
                axes.set_axis_off()
                if at < shots:
                    axes.set_title(names[label] if at == 0 else "", loc="left")
                else:
                    given = predicted[label, at - shots]
                    text = "query, correct" if given == label else f"taken for {names[given]}"
                    axes.set_title(text, loc="left", color="green" if given == label else "red")


def draw_outcomes(dataset: EpisodicDataset, outcomes: Outcomes, folder: Path) -> list[Path]:
    """Write the pictures to a folder, and return their paths."""
    paths = [folder / "confusion.png", folder / "per_class.png"]
    _confusion(paths[0], dataset.class_names, outcomes)
    _per_class(paths[1], dataset.class_names, outcomes)
    for rank, index in enumerate(np.argsort(outcomes.per_episode, kind="stable")[:WORST_EPISODES], 1):
        paths.append(folder / f"worst_{rank}.png")
        _episode(paths[-1], dataset, outcomes, index)
    return paths
