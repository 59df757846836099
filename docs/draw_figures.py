"""Draws the figures of papers.md with jaxstyle-eval, from the bundled images."""

import tempfile
from pathlib import Path

from PIL import Image

from jaxstyle.assets import PAINTINGS, PHOTOS
from jaxstyle.cli.evaluate import main

RUNS = [
    ("lite", "rocket", "cafe_terrace", ["transforms", "levels", "plugin", "seams"]),
    ("ctdp-starry_night", "astronaut", "starry_night", ["branches", "texture"]),
]

(directory := Path(__file__).parent / "figures").mkdir(exist_ok=True)
for model, content, style, experiments in RUNS:
    with tempfile.TemporaryDirectory() as output:
        images = [f"--content={PHOTOS / content}.jpg", f"--style={PAINTINGS / style}.jpg"]
        main([f"--model={model}", f"--output={output}", "--size=384", *images, "--experiments", *experiments])
        for name in experiments:
            Image.open(f"{output}/{name}.png").save(directory / f"{name}.webp", quality=60)
