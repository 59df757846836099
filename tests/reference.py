"""The paper's equations in float64 NumPy, written with loops and sharing nothing with the package."""

import numpy as np


def cuts(shape, grid):
    height, width = shape[:2]
    for i in range(grid[0]):
        for j in range(grid[1]):
            yield (
                slice(i * height // grid[0], (i + 1) * height // grid[0]),
                slice(j * width // grid[1], (j + 1) * width // grid[1]),
            )


def moments(x, eps=1e-5):
    x = np.asarray(x, np.float64)
    return x.mean((0, 1)), np.sqrt(x.var((0, 1)) + eps)


def adain(content, style):
    (mean, deviation), (style_mean, style_deviation) = moments(content), moments(style)
    return style_deviation * (np.asarray(content, np.float64) - mean) / deviation + style_mean


def patchwise(transform, content, style, grid, blend):
    result = np.empty(content.shape)
    for content_window, style_window in zip(cuts(content.shape, grid), cuts(style.shape, grid), strict=True):
        result[content_window] = transform(content[content_window], style[style_window])
    return (1 - blend) * result + blend * transform(content, style)


def smooth_adain(content, style, grid):
    """Means and deviations interpolated between patch centres."""
    windows = list(cuts(content.shape, grid))

    def interpolate_moments(x):
        table = np.array([moments(x[window]) for window in cuts(x.shape, grid)]).reshape(*grid, 2, -1)
        for axis in (0, 1):
            centres = sorted({(window[axis].start + window[axis].stop) / 2 for window in windows})
            cells = np.arange(content.shape[axis]) + 0.5
            table = np.apply_along_axis(lambda v, a=cells, b=centres: np.interp(a, b, v), axis, table)
        return table[:, :, 0], table[:, :, 1]

    (mean, deviation), (style_mean, style_deviation) = interpolate_moments(content), interpolate_moments(style)
    return style_deviation * (content - mean) / deviation + style_mean


def wct(content, style):
    def compute_covariance_power(x, exponent):
        values, vectors = np.linalg.eigh(np.cov(x.reshape(-1, x.shape[-1]).T, bias=True))
        return vectors * (values + 1e-5) ** exponent @ vectors.T

    return (content - content.mean((0, 1))) @ compute_covariance_power(content, -0.5) @ compute_covariance_power(
        style, 0.5
    ) + style.mean((0, 1))


def convolve(x, kernel, stride=1):
    height, width = x.shape[:2]
    x = np.pad(np.asarray(x, np.float64), [(1, 1), (1, 1), (0, 0)])
    return sum(x[i : i + height : stride, j : j + width : stride] @ kernel[i, j] for i, j in np.ndindex(3, 3))


def moment_error(x, style, grid):
    """One layer of equation 11."""
    pairs = zip(cuts(x.shape, grid), cuts(style.shape, grid), strict=True)
    return np.mean([((np.array(moments(x[a])) - moments(style[b])) ** 2).mean(1).sum() for a, b in pairs])
