"""PyAV, which the `video` extra installs, and filter graphs on top of it."""

import contextlib
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby
from typing import Any, cast

from jaxstyle.errors import build_missing_extra_error

try:
    import av
    import av.filter
    from av.video.reformatter import Interpolation
except ImportError as error:
    raise build_missing_extra_error("video", "a video or an animated image") from error

# FFmpeg's default conversion darkens by one or two levels.
EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _get_buffer_options(frame: av.VideoFrame | av.AudioFrame) -> dict[str, Any]:
    options = {"format": frame.format.name, "time_base": frame.time_base or Fraction(1, 1000)}
    if isinstance(frame, av.AudioFrame):
        return options | {"sample_rate": frame.sample_rate, "layout": frame.layout.name}
    return options | {"width": frame.width, "height": frame.height}


def run_graph[Frame: (av.VideoFrame, av.AudioFrame)](
    graph: av.filter.Graph, frames: Iterable[Frame]
) -> Iterator[Frame]:
    """Pushes `frames` through a linked graph, and flushes it."""
    graph.configure()
    for frame in chain(frames, [None]):
        graph.push(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield cast(Frame, graph.pull())


def apply_filters[Frame: (av.VideoFrame, av.AudioFrame)](frames: Iterable[Frame], *filters: str) -> Iterator[Frame]:
    """Applies a chain of filters, each `name=arguments`. It restarts whenever the frames change their format."""
    for options, group in groupby(frames, _get_buffer_options):
        graph, is_audio = av.filter.Graph(), "layout" in options
        source = graph.add_abuffer(**options) if is_audio else graph.add_buffer(**options)
        nodes = [graph.add(*description.split("=", 1)) for description in filters]
        yield from run_graph(graph.link_nodes(source, *nodes, graph.add("a" * is_audio + "buffersink")), group)
