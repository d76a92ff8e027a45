"""The arithmetic of cuDNN's convolutions. Images are [batch, ..., in], filters [out, ..., in]."""

from dataclasses import dataclass

import numpy as np

# The points of Winograd's algorithm, for each size of filter. F(4x4, 3x3) is from Lavin and Gray,
# "Fast Algorithms for Convolutional Neural Networks" (2015). cuDNN's tiles for 5x5 filters have
# 13x13 values. Its points are not published; these give the errors of 4e-3 that users report.
_POINTS = {
    3: np.array([0, 1, -1, 2, -2]),
    5: np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 2, -3 / 2, 2 / 3, -2 / 3, 4]),
}


@dataclass(frozen=True)
class Geometry:
    before: list[int]
    after: list[int]
    strides: list[int]
    dilations: list[int]

    def output_sizes(self, sizes, taps):
        spans = (np.array(taps) - 1) * self.dilations + 1
        return ((np.add(sizes, self.before) + self.after - spans) // self.strides + 1).tolist()

    def windows(self, images, taps, fill=0):
        """The images inside a padded copy, and that copy as [batch, *places, *taps, channels]."""
        margins = [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)]
        padded = np.pad(images, margins, constant_values=fill)
        inside = tuple(
            slice(at, at + size) for (at, _), size in zip(margins, images.shape, strict=True)
        )
        axes = tuple(range(1, images.ndim - 1))
        spans = [(tap - 1) * step + 1 for tap, step in zip(taps, self.dilations, strict=True)]
        view = np.lib.stride_tricks.sliding_window_view(padded, spans, axes, writeable=True)
        steps = (1, *self.strides, *self.dilations)
        view = np.moveaxis(view, images.ndim - 1, -1)[tuple(slice(None, None, n) for n in steps)]
        return padded[inside], view


def _in_groups(values, groups):
    """As [group, row, channel of the group]."""
    return values.reshape(-1, groups, values.shape[-1] // groups).swapaxes(0, 1)


def _joined(values, shape):
    return values.swapaxes(0, 1).reshape(*shape[:-1], -1)


def _taps(filters, windows):
    """For each tap: its filters as [group, out, in], and the part of the images that it reads."""
    groups = windows.shape[-1] // filters.shape[-1]
    grouped = filters.reshape(groups, -1, *filters.shape[1:])
    for tap in np.ndindex(*filters.shape[1:-1]):
        yield grouped[(..., *tap, slice(None))], windows[(..., *tap, slice(None))]


def forward(images, filters, geometry):
    _, windows = geometry.windows(images, filters.shape[1:-1])
    places = windows.shape[: images.ndim - 1]
    if filters.shape[-1] != images.shape[-1]:
        shares = (_in_groups(x, len(w)) @ w.swapaxes(1, 2) for w, x in _taps(filters, windows))
        return _joined(sum(shares), (*places, -1))
    flat = filters.reshape(len(filters), -1)
    return (windows.reshape(-1, flat.shape[1]) @ flat.T).reshape(*places, -1)


def backward_data(upstream, filters, geometry, shape):
    inside, windows = geometry.windows(np.zeros(shape, np.float32), filters.shape[1:-1])
    rows = np.ascontiguousarray(_in_groups(upstream, shape[-1] // filters.shape[-1]))
    for weights, window in _taps(filters, windows):
        window += _joined(rows @ weights, upstream.shape)
    return inside


def backward_filter(upstream, images, geometry, shape):
    _, windows = geometry.windows(images, shape[1:-1])
    result, groups = np.empty(shape, np.float32), images.shape[-1] // shape[-1]
    rows = np.ascontiguousarray(_in_groups(upstream, groups)).swapaxes(1, 2)
    for weights, window in _taps(result, windows):
        weights[...] = rows @ _in_groups(window, groups)
    return result


def _winograd_transforms(taps):
    """For the image, the filter and the result: interpolation at the points and at infinity."""
    points = _POINTS[taps]
    outputs = len(points) + 2 - taps
    others = [np.delete(points, index) for index in range(len(points))]
    image = [np.append(np.poly(each)[::-1], 0) for each in others] + [np.poly(points)[::-1]]
    scales = [np.prod(point - each) for point, each in zip(points, others, strict=True)]
    kernel = np.vstack([np.vander(points, taps, True) / np.c_[scales], np.eye(taps)[-1]])
    result = np.vstack([np.vander(points, outputs, True), np.eye(outputs)[-1]]).T
    return [np.float32(each) for each in (image, kernel, result)]


def suits_winograd(images, filters, geometry):
    plain = geometry.strides == geometry.dilations == [1, 1]
    sizes = [(3, 3), (5, 5)] if images.dtype == np.float32 else [(3, 3)]
    return plain and filters.shape[1:3] in sizes and filters.shape[-1] == images.shape[-1]


def winograd(images, filters, geometry, rounded):
    """The same as `forward`, with larger errors: `rounded` is applied to what is multiplied.

    The larger tiles would leave no right digit on tensor cores, so they stay in float32.
    """
    for_image, for_filter, for_result = _winograd_transforms(filters.shape[1])
    step, tile = for_result.shape
    sizes = np.array(geometry.output_sizes(images.shape[1:3], filters.shape[1:3]))
    tiling = Geometry(geometry.before, list(geometry.after + -sizes % step), [step] * 2, [1, 1])
    _, tiles = tiling.windows(images, (tile, tile))
    a = np.einsum("pi,nyxijc,qj->pqnyxc", for_image, tiles, for_image, optimize=True)
    b = np.einsum("pi,kijc,qj->pqck", for_filter, filters, for_filter, optimize=True)
    if filters.shape[1] == 3:
        a, b = rounded(a), rounded(b)
    products = (a.reshape(tile, tile, -1, a.shape[-1]) @ b).reshape(*a.shape[:-1], -1)
    y = np.einsum("ip,pqnyxk,jq->nyixjk", for_result, products, for_result, optimize=True)
    return y.reshape(len(y), step * y.shape[1], -1, len(filters))[:, : sizes[0], : sizes[1]]
