"""Contact sheets and plots."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxstyle.io.arrays import as_image, flatten_alpha, limit_size, to_uint8
from jaxstyle.io.files import write_atomically

_GAP, _TITLE_HEIGHT = 4, 24


@functools.cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's default font has no accents."""
    import matplotlib

    return ImageFont.truetype(os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def build_sheet(rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str] = ()) -> np.ndarray:
    """Returns the images as a table, with a title over each column."""
    height, width = (max(cell.shape[axis] for row in rows for cell in row) + _GAP for axis in (0, 1))
    top = _TITLE_HEIGHT if titles else 0
    sheet = Image.new("RGB", (width * max(map(len, rows)) - _GAP, top + height * len(rows) - _GAP), "white")
    for column, title in enumerate(titles):
        ImageDraw.Draw(sheet).text((column * width + 2, 3), title, "black", _load_font(14))
    for index, row in enumerate(rows):
        for column, cell in enumerate(row):
            image = Image.fromarray(flatten_alpha(to_uint8(as_image(cell))))
            sheet.paste(image, (column * width, top + index * height))
    return np.asarray(sheet)


def _arrange_cells(cells: list[np.ndarray], column_count: int | None = None) -> np.ndarray:
    """Without `column_count`, or if it would give 100 rows or more, the grid is square."""
    if not column_count or len(cells) / column_count >= 100:
        column_count = math.ceil(math.sqrt(len(cells)))
    return build_sheet(list(itertools.batched(cells, column_count, strict=False)))


def build_contact_sheet(
    images: Iterable[np.ndarray | None], labels: Sequence[str], column_count: int | None = None
) -> np.ndarray:
    """Returns reduced images above their labels, in about 20 megapixels at most. None leaves a cell blank."""
    max_size = min(max(round(4500 / math.sqrt(len(labels))), 64), 512)
    blank = np.full((1, 1, 3), 255, np.uint8)
    thumbnails = [blank if image is None else limit_size(flatten_alpha(image), max_size) for image in images]
    height = max(thumbnail.shape[0] for thumbnail in thumbnails)
    width = max(min(max_size, 160), *(thumbnail.shape[1] for thumbnail in thumbnails))
    font_size = max(width // 22, 12)
    font, cells = _load_font(font_size), []
    for thumbnail, label in zip(thumbnails, labels, strict=True):
        label = "".join(character if character.isprintable() else "?" for character in label)
        while font.getlength(label) > width:
            label = f"{label[: len(label) // 2 - 1]}…{label[len(label) // 2 + 1 :]}"
        cell = Image.new("RGB", (width + _GAP, height + 2 * font_size), "white")
        cell.paste(Image.fromarray(thumbnail), ((cell.width - thumbnail.shape[1]) // 2, height - thumbnail.shape[0]))
        ImageDraw.Draw(cell).text((cell.width / 2, height + font_size), label, "#222", font, anchor="mm")
        cells.append(np.asarray(cell))
    return _arrange_cells(cells, column_count)


def build_feature_sheet(feature_maps: np.ndarray, max_size: int = 384) -> np.ndarray:
    """Returns a grid of the channels of `(channels, height, width)`, each normalized to its own range."""
    return _arrange_cells([limit_size(((x - x.min()) / (np.ptp(x) or 1))[..., None], max_size) for x in feature_maps])


def write_plots(
    path: str | os.PathLike[str],
    labels: Sequence[object],
    panels: Mapping[str, Sequence[float]],
    *,
    bars: bool,
) -> None:
    """Writes a PNG with one panel for each series: bars by label, or lines over the labels."""
    from matplotlib.figure import Figure

    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    figure = Figure((3.6 * columns + 2 * bars, rows * (1 + 0.25 * len(labels) if bars else 2.4)), layout="tight")
    for index, (title, values) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=title)
        if bars:
            axes.barh(range(len(labels)), values)
            axes.set_yticks(range(len(labels)), [] if index % columns else map(str, labels), parse_math=False)
            axes.invert_yaxis()
        else:
            axes.plot(np.asarray(labels), values, linewidth=0.8)
    with write_atomically(path) as temporary:
        figure.savefig(temporary, format="png")
