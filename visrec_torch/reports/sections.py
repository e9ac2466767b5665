"""Report sections for any classifier. Each takes an outcome and its settings, and yields blocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import torch
from matplotlib.axes import Axes
from torch import Tensor

from visrec_torch.classifiers import ImageClassifier
from visrec_torch.metrics import confusion
from visrec_torch.reports.page import Block, percent
from visrec_torch.tasks.classification.result import ClassificationResult

_MOST_CLASSES_SHOWN = 30  # in a confusion matrix whose labels can still be read


def results(
    result: ClassificationResult,
    metric: Literal["accuracy", "error", "balanced_accuracy", "balanced_error", "ap", "detection_rate"],
    paper: Mapping[str, Mapping[str, float]] | None = None,
    note: str = "",
    ranks: bool = False,
) -> Iterator[Block]:
    """The table of methods. `paper` gives further columns of percentages: column, then method."""
    classes, metrics = result.dataset.classes, result.metrics
    shown = classes if len(classes) == 2 else []
    ranked = ["Mean rank"] if ranks else []
    kind = "error" if metric.endswith("error") else "accuracy"
    keys, sizes = [kind], result.labels.bincount()
    if metric.startswith("balanced") or sizes.max() > 2 * sizes[sizes > 0].min():
        keys.insert(0 if metric.startswith("balanced") else 1, f"balanced_{kind}")
        note = f"{note} A balanced figure is the mean over the classes, so a rare one counts as much as any.".strip()
    columns = [
        "Method",
        *(key.replace("_", " ").capitalize() for key in keys),
        *(f"Error, {name}" for name in shown),
        *ranked,
        *(paper or {}),
    ]
    rows = []
    for method, title in result.titles.items():
        values = [
            *(metrics[f"{key}/{method}"] for key in keys),
            *(metrics.get(f"class_error/{method}/{name}") for name in shown),
        ]
        rank = [f"{metrics[f'mean_rank/{method}']:.2f}"] if ranks else []
        saved = " (saved)" if method == result.kept and len(result.titles) > 1 else ""
        theirs = [f"{column[method]}%" if method in column else "–" for column in (paper or {}).values()]
        rows.append([title + saved, *(percent(value, 2) for value in values), *rank, *theirs])
    yield Block("Results", note, columns, rows, printed=True)


def table(
    result: ClassificationResult, title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], note: str = ""
) -> Iterator[Block]:
    """A table from the config. A cell that is the key of a metric shows its value."""
    cells = [[percent(result.metrics[cell], 2) if cell in result.metrics else cell for cell in row] for row in rows]
    yield Block(title, note, columns, cells)


def heat_map(
    axes: Axes, values: Tensor, texts: Sequence[Sequence[str]], rows: Sequence[str], columns: Sequence[str]
) -> None:
    axes.imshow(values.numpy(), cmap="Blues", aspect="auto")
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xticks(range(len(columns)), columns)
    dark = values > (values.max() + values.min()) / 2
    for i, row in enumerate(texts):
        for j, text in enumerate(row):
            if text:
                axes.text(
                    j,
                    i,
                    text,
                    ha="center",
                    va="center",
                    color="white" if dark[i, j] else "black",
                    in_layout=False,
                )


def confusions(result: ClassificationResult, methods: Sequence[str] | None = None) -> Iterator[Block]:
    """A confusion matrix for each method named, or for the saved one."""
    classes = result.dataset.classes
    for method in methods or [result.kept]:
        if method not in result.scores:
            continue
        counts = confusion(result.scores[method], result.labels)
        block = Block(f"Confusions: {result.titles[method]}")
        if len(classes) > _MOST_CLASSES_SHOWN:
            worst = counts.fill_diagonal_(0).flatten().topk(10)
            pairs = [(*divmod(int(at), len(classes)), int(n)) for n, at in zip(*worst, strict=True) if n]
            block.columns = ["True class", "Answer", "Count"]
            block.note = "The most frequent." if pairs else "None."
            block.rows = [[classes[true], classes[answer], str(count)] for true, answer, count in pairs]
        else:
            names = [name[:24] for name in classes]
            with block.drawing(3.2 + 0.3 * len(classes), 2.4 + 0.25 * len(classes)) as axes:
                texts = [[str(count or "") for count in row] for row in counts.tolist()]
                heat_map(axes, counts / counts.sum(1, keepdim=True).clamp(min=1), texts, names, names)
                axes.set(xlabel="answer", ylabel="true class")
                axes.tick_params("x", labelrotation=90 if max(map(len, names)) > 3 else 0)
        yield block


def framed(result: ClassificationResult, row: int) -> Tensor:
    """An example as the model's features see it."""
    assert isinstance(result.model, ImageClassifier)
    return result.model.frame.change(result.dataset.load(row)[None])[0]


def mistakes(result: ClassificationResult, count: int = 24) -> Iterator[Block]:
    """The images that the saved method got most wrong."""
    if result.dataset.holds_vectors:
        return
    scores, classes = result.scores[result.kept], result.dataset.classes
    best, answers = scores.max(1)
    wrong = (answers != result.labels).nonzero()[:, 0]
    shortfall = best[wrong] - scores[wrong, result.labels[wrong]]
    note = f"{result.titles[result.kept]} got {len(wrong)} of {len(scores)} images wrong."
    block = Block("Mistakes", note + (" The most confident come first." if len(wrong) > 1 else ""))
    for place in wrong[shortfall.argsort(descending=True, stable=True)[:count]]:
        row = int(result.rows[place])
        caption = f"{result.dataset.targets[row]}, taken for {classes[answers[place]]}"
        picture = result.model.frame.cut(result.dataset.load(row)[None])[0]
        block.add_picture(picture, f"{caption}\n{result.dataset.label_of(row)}")
    yield block


def svm_settings(result: ClassificationResult) -> Iterator[Block]:
    """The saved SVM's settings and, where they were searched, the C-γ surface."""
    details = result.details
    if "surface" not in details:
        return
    gamma = "" if details["gamma"] is None else f" and γ = {details['gamma']:.3g}"
    note = (
        f"The saved model has C = {details['C']:.3g}{gamma}. "
        f"Its support vectors are {percent(details['support_share'])} of its training examples."
    )
    block = Block("Settings", note)
    errors = 100 * (1 - torch.as_tensor(details["surface"]))
    if errors.numel() > 1:
        block.note += " The chart is the error on inner folds of the training examples, in percent."
        with block.drawing(6, 1 + 0.45 * len(errors)) as axes:
            gammas = ["" if gamma is None else f"{gamma:.3g}" for gamma in details["gammas"]]
            texts = [[f"{error:.1f}" for error in row] for row in errors.tolist()]
            heat_map(axes, -errors, texts, gammas, [f"{cost:.3g}" for cost in details["Cs"]])
            axes.set(xlabel="C", ylabel="γ" if any(gammas) else "")
    yield block


def by_class(result: ClassificationResult, paper: Mapping[str, Mapping[str, float]]) -> Iterator[Block]:
    """Each class's accuracy under each method. `paper` gives percentages: method, then class."""
    rows = []
    for name in result.dataset.classes:
        errors = {method: result.metrics.get(f"class_error/{method}/{name}") for method in result.titles}
        theirs = {method: f" ({values[name]}%)" for method, values in paper.items() if name in values}
        rows.append([name, *(percent(None if e is None else 1 - e, 0) + theirs.get(m, "") for m, e in errors.items())])
    note = "The paper's figures, on ETH-80, are in brackets." if any("(" in "".join(row[1:]) for row in rows) else ""
    yield Block("Accuracy by class", note, ["Class", *result.titles.values()], rows)
