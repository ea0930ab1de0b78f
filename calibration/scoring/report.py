"""Present an evaluation as tables, for a terminal or in one self-contained HTML file."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from drone_edge.calibration.scoring.gallery import ErrorGallery

_RATES = ("precision", "recall", "f1")
_RATE_TITLES = ("Precision", "Recall", "F1")


class Table(NamedTuple):
    """A table of text."""

    title: str
    columns: list[str]
    rows: list[list[str]]


def make_tables(figures: dict[str, Any]) -> Iterator[Table]:
    """Yield the tables for the figures that `Evaluation.run` returned."""
    groups = figures["groups"]
    search = figures["sweep"]
    if alerts := {name: group["alerts"] for name, group in groups.items() if group["alerts"]}:
        yield _alerts_table(alerts)

    rows = [[name, rule, *_rates(counts)] for name, group in groups.items() for rule, counts in group["drones"].items()]
    yield Table("Drones in each frame, as reported", ["Footage", "Matched by", *_RATE_TITLES], rows)

    sizes = {name: group["drone_recall_by_size"] for name, group in groups.items()}
    rows = [[name, *map(_recall, by_size.values())] for name, by_size in sizes.items()]
    yield Table(f"Drone recall by size, matched by {search['by']}", ["Footage", *sizes["all"]], rows)

    columns = ["AP", "AP50", "AP75", "Small", "Medium", "Large"]
    row = [_number(value) for value in figures["coco"].values()]
    yield Table("COCO average precision of the detector alone, all classes", columns, [row])

    if best := search["recommended"]:
        columns = ["--min-score", "--iou", "--top-k", *_RATE_TITLES]
        row = [str(best["min_score"]), str(best["iou"]), str(best["top_k"]), *_rates(best)]
        yield Table("Recommended for the detector alone: its best drone F1", columns, [row])

    if robustness := figures.get("robustness"):
        rows = [[recipe, *_rates(counts)] for recipe, counts in robustness.items()]
        yield Table("Drones under augmentation", ["Recipe", *_RATE_TITLES], rows)


def render_html(figures: dict[str, Any], misses: ErrorGallery, false_alarms: ErrorGallery) -> str:
    """Return a page with the tables, the curves and the images of the worst errors."""
    import jinja2

    environment = jinja2.Environment(autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.from_string(Path(__file__).with_name("report.html").read_text()).render(
        figures=figures,
        tables=make_tables(figures),
        curves=_plot_curves(figures["sweep"]["points"]),
        galleries={"Largest missed drones": misses.worst, "Most confident false alarms": false_alarms.worst},
    )


def _alerts_table(alerts_by_group: dict[str, Any]) -> Table:
    columns = [
        "Footage",
        "Drone clips alerted",
        "Once a drone",
        "Other clips alerted",
        "Median s to alert",
        "False alerts an hour",
    ]
    rows = [
        [
            name,
            f"{alerts['drone_clips_alerted']} of {alerts['drone_clips']}",
            str(alerts["drone_clips_alerted_once"]),
            f"{alerts['other_clips_alerted']} of {alerts['other_clips']}",
            _number(alerts["median_seconds_to_alert"], 1),
            _number(alerts["false_alerts_per_hour"], 1),
        ]
        for name, alerts in alerts_by_group.items()
    ]
    return Table("Alerts", columns, rows)


def _number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _rates(counts: dict[str, Any]) -> list[str]:
    return [_number(counts[name]) for name in _RATES]


def _recall(counts: dict[str, Any]) -> str:
    return f"{_number(counts['recall'])} of {counts['objects']}"


def _plot_curves(points: list[dict[str, Any]]) -> bytes:
    """Return an SVG of precision against recall, and of F1 against the minimum score."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    pr_axes, f1_axes = figure.subplots(1, 2)
    for iou, top_k in dict.fromkeys((point["iou"], point["top_k"]) for point in points):
        line = [point for point in points if (point["iou"], point["top_k"]) == (iou, top_k) and point["f1"]]
        values = {key: [point[key] for point in line] for key in ("min_score", *_RATES)}
        pr_axes.plot(values["recall"], values["precision"], ".-")
        f1_axes.plot(values["min_score"], values["f1"], ".-", label=f"IoU {iou}, top-k {top_k}")
    pr_axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    f1_axes.set(xlabel="Minimum score", ylabel="F1", xlim=(0, 1), ylim=(0, 1.02))
    f1_axes.legend(fontsize="small")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()
