"""Per-scene state: cut detection, black bars, and the running average of the content's statistics."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxstyle.models.base import Statistics
from jaxstyle.ops.moments import Moments, replace_zeros
from jaxstyle.video.filters import UNSET, compute_channel_max, cv2, dilate

_THUMBNAIL_SIZE = 16, 16
_TIME_CONSTANT = 2.0  # seconds
# Differences between thumbnails, in grey levels.
_CONVERGED_DIFFERENCE = 1.3
_CUT_DIFFERENCE = 25
_DRIFT_RANGE = 5, 50  # median differences from the average at which forgetting speeds up, and is complete
_MIN_DEVIATION = 1.5
_CUT_CORRELATION = 0.5
_BLACK_LEVEL = 10
_MIN_LIT_FRACTION = 0.25  # of a line of the active area; a logo or subtitles in a bar cover less
_MIN_ACTIVE_FRACTION = 0.25  # of the frame's height or width


class SceneChange(NamedTuple):
    is_cut: bool
    rate: float  # the weight of this frame in the running average
    is_converged: bool


def _is_cut(old: np.ndarray, new: np.ndarray) -> bool:
    difference = np.abs(new - old)
    if difference.mean() > _CUT_DIFFERENCE and np.median(difference) > _DRIFT_RANGE[0]:
        return True
    # Two dark shots differ by few levels, but are uncorrelated. A fade is not.
    return min(old.std(), new.std()) > _MIN_DEVIATION and np.corrcoef(old.ravel(), new.ravel())[0, 1] < _CUT_CORRELATION


class SceneDetector:
    def __init__(self) -> None:
        self._seconds, self._previous, self._average = 0.0, UNSET, UNSET

    def update(self, frame: np.ndarray, seconds: float) -> SceneChange:
        thumbnail = cv2.resize(frame, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        is_cut, rate, average = True, 1.0, thumbnail
        if self._previous.size:
            is_black = np.maximum(self._previous, thumbnail).max(-1) < 2
            mask = ~dilate(is_black, 1)  # leaves out the bars
            mask |= mask.mean() < 0.1
            is_cut, average = bool(_is_cut(self._previous[mask], thumbnail[mask])), self._average
            # The median ignores a passing object, but not a pan or a fade.
            drift = np.interp(np.median(np.abs(thumbnail - average)[mask]), _DRIFT_RANGE, (0, 1))
            rate = float(max(is_cut, drift, 1 - math.exp((self._seconds - seconds) / _TIME_CONSTANT)))
        self._seconds, self._previous, self._average = seconds, thumbnail, average + rate * (thumbnail - average)
        return SceneChange(is_cut, rate, bool(np.abs(thumbnail - average).max() < _CONVERGED_DIFFERENCE))


def _find_active_area(lit_fractions: np.ndarray) -> slice | None:
    """Returns the lines between two dark bars of equal size with straight edges, if there are such bars."""
    lines, length = np.flatnonzero(lit_fractions > _MIN_LIT_FRACTION), len(lit_fractions)
    if len(lines) < max(_MIN_ACTIVE_FRACTION * length, 4):
        return None
    first, last = lines[[0, -1]].tolist()
    if min(first, length - 1 - last) < 2 or abs(first + last + 1 - length) > 2 + length / 100:
        return None
    steps = lit_fractions[[first + 1, last - 1]] - lit_fractions[[first - 2, last + 2]]
    return slice(first, last + 1) if steps.min() > _MIN_LIT_FRACTION else None


class BarDetector:
    """Lines that were lit once in a scene stay active, so the bars do not grow into a dark moment."""

    def __init__(self) -> None:
        self._lit_fractions, self._was_dark = UNSET, True

    def update(self, frame: np.ndarray, is_cut: bool) -> np.ndarray | None:
        """Returns a `(H, W, 1)` uint8 mask of the active area, or None if the frame has no bars."""
        is_lit, height = compute_channel_max(frame) > _BLACK_LEVEL, len(frame)
        fractions = np.concatenate([is_lit.mean(1), is_lit.mean(0)])
        has_bars = any(map(_find_active_area, np.split(fractions, [height])))
        # A shot that is too dark to show any bars keeps those of the last one.
        if self._lit_fractions.size and not (has_bars and (is_cut or self._was_dark)):
            self._lit_fractions = np.maximum(self._lit_fractions, fractions)
        else:
            self._lit_fractions = fractions
        self._was_dark = bool(not has_bars and is_lit.mean() < _MIN_LIT_FRACTION)
        rows, columns = map(_find_active_area, np.split(self._lit_fractions, [height]))
        if not rows and not columns:
            return None
        mask = np.zeros((*is_lit.shape, 1), np.uint8)
        mask[rows or slice(None), columns or slice(None)] = 255
        return mask


@jax.jit
def _update_average(vector: jax.Array, statistics: Statistics, rate: float) -> tuple[jax.Array, Statistics]:
    def blend(old: jax.Array | Moments, new: jax.Array | Moments) -> jax.Array | Moments:
        if not isinstance(old, Moments) or not isinstance(new, Moments):
            return jax.tree.map(lambda a, b: a + rate * (b - a), old, new)
        count = old.count + rate * (new.count - old.count)
        weight = rate * new.count / replace_zeros(count)  # 0 for a patch that a moving mask leaves empty
        return Moments(count, *(a + weight * (b - a) for a, b in zip(old[1:], new[1:], strict=True)))

    old = ravel_pytree(statistics)[1](vector)
    average = jax.tree.map(blend, old, statistics, is_leaf=lambda x: isinstance(x, Moments))
    return ravel_pytree(average)[0], average


class RunningMoments:
    """Averages the content's statistics over time, so that a passing object does not recolour the background."""

    def __init__(self) -> None:
        self._vector: np.ndarray | jax.Array = UNSET

    def update(self, statistics: Statistics, rate: float) -> Statistics:
        if rate == 1:
            self._vector = ravel_pytree(statistics)[0]
        else:
            self._vector, statistics = _update_average(self._vector, statistics, rate)
        return statistics
