"""Draws video.gif from the bundled images: `python -m docs.make_video`."""

from pathlib import Path

import numpy as np
from PIL import Image

import jaxstyle
from benchmarks import clips
from benchmarks.video import stylize_frames
from jaxstyle.assets import PAINTINGS
from jaxstyle.io.sheets import build_sheet

SCENE_SIZE, VIEW_SIZE = (176, 300), (176, 240)
STATIC_COUNT, PAN_COUNT = 24, 8

clean_frames = [
    frame._replace(pixels=clips.crop_window(frame.pixels, 5 * max(index - STATIC_COUNT, 0), 0, VIEW_SIZE))
    for index, frame in enumerate(clips.generate_passing(SCENE_SIZE, STATIC_COUNT + PAN_COUNT))
]
frames = clips.simulate_camera(clean_frames, crf=20)
stylizers = [jaxstyle.Stylizer(PAINTINGS / "starry_night.jpg", quality=quality) for quality in ("draft", "good")]
rows = zip(frames, *(stylize_frames(stylizer, frames) for stylizer in stylizers), strict=True)
pages = [build_sheet([row], ["source", "--quality draft", "--quality good"]) for row in rows]

# With one palette and no dither, static pixels are stored once.
palette = Image.fromarray(np.vstack(pages[::8])).quantize(128)
first, *rest = (Image.fromarray(page).quantize(palette=palette, dither=Image.Dither.NONE) for page in pages)
first.save(Path(__file__).with_name("video.gif"), save_all=True, append_images=rest, duration=80, loop=0)
