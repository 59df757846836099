"""Suppressing the changes that are only noise: before a network can amplify them, and in its output."""

import numpy as np

from jaxstyle.ops.filters import ramp
from jaxstyle.video.filters import UNSET, box_blur, compute_channel_max, compute_local_range, cv2, dilate, to_grey

_CELL_SIZE = 4
_NOISE_RANGE = 1.0, 6.0  # of what counts as noise in flat areas, in grey levels
_DOUBLING_CONTRAST = 10.0  # the local contrast at which a codec's error doubles
_CERTAIN_CHANGE, _LIKELY_CHANGE = 3.0, 1.7  # in units of the noise
_PIXEL_TOLERANCE = 3.0  # of one pixel, relative to that of its cell's mean
_WINDOW_RADIUS = 5  # in cells, over which a faint change must be coherent
_COHERENCE_RANGE = 0.35, 0.65
_FADE_SMOOTHING = 0.25
_GLOBAL_MOTION_RANGE = 0.5, 0.7  # the moving fraction of a frame from which all of it is updated
_RATE_DECAY, _MIN_RATE = 0.5, 0.2  # of the output, per frame


def pool_cells(x: np.ndarray) -> np.ndarray:
    """Returns the mean of each cell as float32."""
    height, width = (-(-length // _CELL_SIZE) for length in x.shape[:2])
    return cv2.resize(x, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)


def _blend_cells(old: np.ndarray, new: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """No pixel gets a lower rate than its cell, and the step down to the next cell is softened."""
    if rates.min() == 1:
        return new
    hard, soft = (cv2.resize(rates, new.shape[1::-1], interpolation=x) for x in (cv2.INTER_NEAREST, cv2.INTER_LINEAR))
    weights = cv2.max(hard, soft)
    return cv2.blendLinear(old, new, 1 - weights, weights)


def _explain_change(old: np.ndarray, new: np.ndarray, mask: np.ndarray | float, noise: float) -> list[np.ndarray]:
    """Returns the fractions of the change around each cell that motion and lighting explain. Both are low for noise."""
    change = (new - old) * mask
    gradients = (cv2.Sobel(old + new, -1, *order, scale=1 / 16) * mask for order in ((1, 0), (0, 1)))
    lighting = box_blur(change, _WINDOW_RADIUS) ** 2
    # A small shift changes each cell by its gradient, and a large one changes it like its neighbours.
    small = sum(box_blur(change * x, _WINDOW_RADIUS) ** 2 / (box_blur(x * x, _WINDOW_RADIUS) + 0.1) for x in gradients)
    large = box_blur(box_blur(change, 1) ** 2, _WINDOW_RADIUS) - lighting
    total = box_blur(change * change, _WINDOW_RADIUS) + 0.5 + noise**2 / 4
    return [np.maximum(small, 0.75 * large) / total, lighting / total]


def _estimate_noise(change: np.ndarray, scale: np.ndarray, is_shifted: np.ndarray) -> tuple[float, float]:
    """Returns the codec's noise, which grows with `scale`, and the sensor's. Unchanged cells do not count."""
    mask = (~is_shifted & (change > 0))[::3, ::3]
    if not mask.any():
        return _NOISE_RANGE[0], 0
    change, scale = change[::3, ::3][mask], scale[::3, ::3][mask]
    quartile, median = np.quantile(change / scale, [0.25, 0.5])
    return float(max(min(median, 2 * quartile), _NOISE_RANGE[0])), float(1.2 * np.quantile(change, 0.25))


class TemporalDenoiser:
    """Each frame is compared with the last output, not the last input, so slow changes accumulate and pass."""

    def __init__(self) -> None:
        self._output = self._is_changed = self._contrast = self._fade_rates = UNSET

    def _compute_rates(self, frame: np.ndarray) -> np.ndarray:
        colors = pool_cells(self._output), pool_cells(frame)
        old, new = map(to_grey, colors)
        is_shifted = _explain_change(old, new, 1, _NOISE_RANGE[0])[0] > _COHERENCE_RANGE[0]
        if is_shifted.mean() >= _GLOBAL_MOTION_RANGE[1]:
            self._contrast = np.full_like(new, 255)
            return np.ones_like(new)

        luma, difference = to_grey(frame), to_grey(cv2.absdiff(frame, self._output))
        # Contrast that only this frame has raises no tolerance, since it may be the change.
        old_contrast, self._contrast = self._contrast, pool_cells(cv2.absdiff(luma, box_blur(luma, 3)))
        scale = 1 + box_blur(np.minimum(old_contrast, self._contrast), 1) / _DOUBLING_CONTRAST
        change = pool_cells(difference)
        codec_noise, sensor_noise = _estimate_noise(change, scale, is_shifted)

        peaks = dilate(difference, _CELL_SIZE // 2)[_CELL_SIZE // 2 :: _CELL_SIZE, _CELL_SIZE // 2 :: _CELL_SIZE]
        change = np.maximum.reduce(
            [change, peaks / np.float32(_PIXEL_TOLERANCE), compute_channel_max(cv2.absdiff(*colors)) / 2]
        )
        change /= np.maximum(scale * codec_noise, sensor_noise)
        is_certain = change > _CERTAIN_CHANGE
        # The threshold is lower beside a certain change and where the last frame changed, so nothing leaves a trail.
        self._is_changed = is_certain | (change > _LIKELY_CHANGE) & dilate(is_certain | self._is_changed, 1)
        is_near = dilate(self._is_changed, 1)
        motion, lighting = (ramp(x, *_COHERENCE_RANGE) for x in _explain_change(old, new, ~is_near, codec_noise))
        self._fade_rates = np.maximum(self._fade_rates + _FADE_SMOOTHING * (lighting - self._fade_rates) - 0.005, 0)
        # A network would amplify the faintest residue on a flat area.
        is_cleared = (compute_local_range(new, 2) == 0) & (compute_local_range(old, 1) > 0) & (self._contrast == 0)
        # Where no structure exceeds the noise, as on rushing water, noise cannot be told from motion.
        contrast = self._contrast[::3, ::3]
        is_masked = codec_noise > _NOISE_RANGE[1] / 2 and sensor_noise > 0.7 * np.quantile(contrast, 0.95)
        if is_masked or codec_noise > _NOISE_RANGE[1] or np.ptp(luma) == 0:
            return np.ones_like(new)
        global_rate = float(ramp((is_near | is_shifted).mean(), *_GLOBAL_MOTION_RANGE))
        return np.maximum.reduce([self._is_changed | is_cleared, motion, self._fade_rates]).clip(global_rate)

    def denoise(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the denoised frame, and the rate at which each of its cells followed `frame`."""
        height, width = frame.shape[:2]
        padded = cv2.copyMakeBorder(frame, 0, -height % _CELL_SIZE, 0, -width % _CELL_SIZE, cv2.BORDER_REPLICATE)
        if self._output.size:
            rates = self._compute_rates(padded)
        else:
            rates = np.ones([length // _CELL_SIZE for length in padded.shape[:2]], np.float32)
            self._is_changed, self._contrast, self._fade_rates = rates == 0, 255 * rates, 0 * rates
        self._output = _blend_cells(self._output, padded, rates)
        return self._output[:height, :width], rates


class DraftSmoother:
    """A network's output also changes around what moves, and with its statistics. Static cells follow that slowly."""

    def __init__(self) -> None:
        self._output = self._rates = UNSET

    def smooth(self, draft: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """`rates` is from `TemporalDenoiser`, and is 1 throughout for the first frame."""
        self._rates = np.maximum(rates, _RATE_DECAY * self._rates) if self._rates.size else rates
        self._output = _blend_cells(self._output, draft, self._rates.clip(_MIN_RATE, 1))
        return self._output
