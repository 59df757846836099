"""Runs `jaxstyle-studio` with a `Stylizer` that files in the working directory control.

While `real` exists, it is the real one. Otherwise it inverts the content where the mask is white. A refinement or a
download waits while `block` exists, and raises if `fail` does. `events.jsonl` logs each start, end and cancellation.
"""

import json
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import jaxstyle
from jaxstyle.cli.studio import main

RealStylizer, encode_real_style, stylize_real_video = jaxstyle.Stylizer, jaxstyle.encode_style, jaxstyle.stylize_video


def log_event(event, controls):
    with open("events.jsonl", "a") as file:
        print(json.dumps({"event": event} | controls, default=lambda value: type(value).__name__), file=file)


def wait_while_blocked(controls, progress, watch=lambda: None):
    log_event("start", controls)
    try:
        while Path("block").exists():
            progress(1, 2)
            watch()
            time.sleep(0.02)
    except Exception:
        log_event("cancel", controls)
        raise
    if Path("fail").exists():
        raise RuntimeError("INTERNAL: --tile exception text")
    log_event("end", controls)


def create_stylizer(style=None, *, model, **controls):
    if Path("real").exists():
        return RealStylizer(style, model=model, **controls)

    controls |= style if isinstance(style, dict) else {}

    def stylize(content, progress=None, watch=None):
        if progress:
            on_step = (lambda: watch(content[::16, ::16].copy())) if watch else lambda: None
            wait_while_blocked(controls | {"stage": "refinement" if watch else "full"}, progress, on_step)
        result = np.where(controls.get("mask", np.full(1, 255))[..., :1] > 127, 255 - content, content)
        return dict.fromkeys(("color", "texture", "fusion"), result) if controls.get("branch") == "all" else result

    return stylize


def encode_style(style, **controls):
    return encode_real_style(style, **controls) if Path("real").exists() else controls


def stylize_video(*arguments, progress, **keywords):
    wait_while_blocked({"stage": "video"}, progress)
    return stylize_real_video(*arguments, progress=progress, **keywords)


if __name__ == "__main__":
    jaxstyle.Stylizer, jaxstyle.encode_style, jaxstyle.stylize_video = create_stylizer, encode_style, stylize_video
    import_module("jaxstyle.studio.page").GALLERY_PHOTOS = ("astronaut", "chelsea")  # for a faster start
    main()
