"""Draws turned.jpg and gallery.jpg with the command, from the bundled images: `python docs/make_images.py`."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from jaxstyle import read_image
from jaxstyle.assets import PAINTINGS, PHOTOS
from jaxstyle.cli.infer import main
from jaxstyle.io.arrays import resize, scale_size
from jaxstyle.io.sheets import build_sheet

NIGHT, CAFE = PAINTINGS / "starry_night.jpg", PAINTINGS / "cafe_terrace.jpg"


def run_command(content_name: str, *flags: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        main([f"--content={PHOTOS / content_name}.jpg", f"--output={directory}/result.png", *flags])
        return read_image(f"{directory}/result.png")


def write_row(name: str, images_by_title: dict[str, np.ndarray], height: int) -> None:
    resized = {title: resize(x, scale_size(x.shape, height / len(x))) for title, x in images_by_title.items()}
    cells = [build_sheet([[image]], [title]) for title, image in resized.items()]
    gutter = np.full((len(cells[0]), 6, 3), 255, np.uint8)
    row = np.hstack([part for cell in cells for part in (cell, gutter)][:-1])
    Image.fromarray(row).save(Path(__file__).with_name(name), quality=90, subsampling=0)


upright, rotated = (run_command("chelsea", f"--style={CAFE}", "--blend=0", f"--rotate={angle}") for angle in (0, 180))
style = read_image(CAFE)
write_row(
    "turned.jpg", {"painting": style, "result": upright, "turned": np.rot90(style, 2), "its result": rotated}, 300
)

flags_by_title = {
    "the paper's draft": [f"--style={NIGHT}", "--quality=draft"],
    "refined": [f"--style={NIGHT}"],
    "ctdp-cafe_terrace": ["--model=ctdp-cafe_terrace"],
    "ctdp-the_scream": ["--model=ctdp-the_scream"],
}
write_row("gallery.jpg", {title: run_command("coffee", *flags) for title, flags in flags_by_title.items()}, 260)
