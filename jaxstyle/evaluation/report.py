"""Runs experiments over pairs of files, and writes their tables, plots and figures."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxstyle.evaluation.experiments import EXPERIMENTS, Models, Pair, Result, Row, Scores, read_square
from jaxstyle.io.arrays import resize
from jaxstyle.io.files import write_bytes
from jaxstyle.io.images import write_image
from jaxstyle.io.sheets import build_sheet, write_plots
from jaxstyle.models.vgg import VGGEncoder

_MIN_FIGURE_ROWS, _CELL_SIZE = 4, 256


@dataclasses.dataclass
class Section:
    """One experiment's part of the report."""

    description: str
    scores: dict[str, list[Scores]] = dataclasses.field(default_factory=dict)  # by method, then by pair
    figure_rows: list[np.ndarray] = dataclasses.field(default_factory=list)

    def add_rows(self, content: np.ndarray, rows: Iterable[Row]) -> None:
        is_drawn = len(self.figure_rows) < _MIN_FIGURE_ROWS
        for style, results in rows:
            for method, _, scores in results:
                if scores:
                    self.scores.setdefault(method, []).append(scores)
            if is_drawn:
                titles, images, _ = zip(*results, strict=True)
                cells = [resize(image, (_CELL_SIZE, _CELL_SIZE)) for image in (content, style, *images)]
                self.figure_rows.append(build_sheet([cells], ["content", "style", *titles]))

    def compute_means(self) -> dict[str, Scores]:
        return {
            method: {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
            for method, rows in self.scores.items()
        }


def run_experiments(
    files: Sequence[Sequence[Path]],
    models: Models,
    experiments: Sequence[str],
    size: int,
    load_vgg: Callable[[], VGGEncoder],
    progress: Callable[[int, int], None],
) -> dict[str, Section]:
    """Each item of `files` is a content image, a style image and optionally another tool's result."""
    sections = {name: Section(str(EXPERIMENTS[name].__doc__)) for name in experiments}
    for index, paths in enumerate(files):
        progress(index, len(files))
        content, style, *other_results = (read_square(path, size) for path in paths)
        pair = Pair(content, style, load_vgg)
        for name in experiments:
            sections[name].add_rows(content, EXPERIMENTS[name](models, pair))
        for image in other_results:
            result = Result("results", image, pair.score_perceptual(image) | pair.score_spatial(image, style))
            sections.setdefault("results", Section("Another tool's results.")).add_rows(content, [Row(style, [result])])
    progress(len(files), len(files))
    return sections


def _format_markdown(name: str, section: Section) -> str:
    means = section.compute_means()
    columns = list(next(iter(means.values())))
    rows = [["method", *columns], ["---"] * (len(columns) + 1)]
    for method, scores in means.items():
        escaped = re.sub(r"([\\`*_<>\[\]|&])", r"\\\1", method)  # a model's name is the user's text
        rows.append([escaped, *(f"{scores[column]:.3f}" for column in columns)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## {name}\n\n{section.description}\n\n{table}\n\n![plot]({name}-plot.png)\n\n![figure]({name}.png)\n"


def write_report(directory: Path, sections: dict[str, Section]) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    tables = {name: section.compute_means() for name, section in sections.items()}
    for name, means in tables.items():
        write_image(directory / f"{name}.png", build_sheet([[row] for row in sections[name].figure_rows]))
        panels = {column: [row[column] for row in means.values()] for column in next(iter(means.values()))}
        write_plots(directory / f"{name}-plot.png", list(means), panels, bars=True)
    write_bytes(directory / "report.json", json.dumps(tables, indent=2).encode())
    write_bytes(directory / "report.md", "\n".join(_format_markdown(*item) for item in sections.items()).encode())
    return directory / "report.md"
