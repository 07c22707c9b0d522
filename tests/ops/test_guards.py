"""Every kernel against NumPy, on random shapes, with each buffer between pages that may not be touched."""

import ctypes
import math
import mmap

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from cnnlab.ops.kernels import channelwise, convolution, host, joining, launching, pooling, response, threefry
from cnnlab.ops.kernels.compiler import address_of
from cnnlab.ops.kernels.geometry import Axis, Geometry
from cnnlab.ops.kernels.products import Ramp
from cnnlab.ops.kernels.transforms import COPY
from tests.ops.checking import assert_close, needs_kernels

pytestmark = needs_kernels

KERNEL = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


def guarded(shape, random):
    """An array of NaN that touches a forbidden page at its start or at its end."""
    page, size = mmap.PAGESIZE, 4 * math.prod(shape)
    room = launching.round_up(size, page)
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in 0, page + room:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + random.choice([0, room - size])
    array = memory[start : start + size].view(np.float32).reshape(shape)
    array[...] = np.nan
    return array


@pytest.fixture
def random(target, monkeypatch):
    """A generator. Meanwhile kernels run at once, without XLA, with their items in a random order."""
    random = np.random.default_rng(0)

    def run(kernel, work, sizes, inputs, outputs):
        buffers = [guarded(shape, random) for shape in (*(x.shape for x in inputs), *outputs)]
        for buffer, x in zip(buffers, inputs, strict=False):
            buffer[...] = x
        if work.in_place:
            buffers[len(inputs)][...] = inputs[0]
        words = np.array([*sizes, *(buffer.ctypes.data for buffer in buffers)], np.int64)
        for item in random.permutation(work.items):
            scratch = guarded((max(1, work.scratch),), random)
            KERNEL(address_of(kernel))(item, scratch.ctypes.data, words.ctypes.data)
        for buffer, x in zip(buffers, inputs, strict=False):
            np.testing.assert_array_equal(buffer, x)
        return buffers[len(inputs) :]

    monkeypatch.setattr(launching, "run", run)
    monkeypatch.setattr(host, "cores", lambda: int(random.choice([1, 2, 7, 64])))
    return random


def draw(random, *shapes):
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def width(random, most=300):
    return int(np.exp(random.uniform(0, np.log(most))))


def random_axis(random, window, stride, most_padding):
    before, after = map(int, random.integers(0, most_padding + 1, 2))
    size = max(width(random, 25), window - before - after)
    return Axis(size, window, stride, before, (size + before + after - window) // stride + 1)


def padded(shape, x, fill=0.0):
    return np.pad(x, [(0, 0), shape.rows.padding(), shape.columns.padding(), (0, 0)], constant_values=fill)


def windows(shape, x, fill=0.0):
    """[images, rows, columns, channels, window's rows, window's columns]."""
    rows, columns = shape.rows, shape.columns
    view = sliding_window_view(padded(shape, x, fill), (rows.window, columns.window), (1, 2))
    return view[:, :: rows.stride, :: columns.stride][:, : rows.outputs, : columns.outputs]


def add_windows(shape, gradients):
    """The transpose of `windows`."""
    rows, columns, total = shape.rows, shape.columns, padded(shape, np.zeros(shape.input_shape))
    for i, j in np.ndindex(rows.window, columns.window):
        total[:, i :: rows.stride, j :: columns.stride][:, : rows.outputs, : columns.outputs] += gradients[
            ..., i, j
        ]
    return total[:, rows.before :, columns.before :][:, : rows.size, : columns.size]


def check_convolution(random, monkeypatch):
    scheme = [COPY, COPY, COPY, *convolution.SCHEMES][random.integers(7)]
    if scheme != COPY:
        axes = [random_axis(random, scheme.window, 1, scheme.window) for _ in range(2)]
    elif random.random() < 0.3:
        axes = [random_axis(random, 1, 1, 0) for _ in range(2)]
    else:
        axes = [random_axis(random, width(random, 12), width(random, 5), 3) for _ in range(2)]
    shape = Geometry(width(random, 12), *axes, width(random, 450), width(random), width(random, 4))
    if random.random() < 0.3:  # So few maps that pixels are joined.
        shape = shape._replace(channels=width(random, 10), features=width(random, 10), groups=1)
    if random.random() < 0.15:  # A product with a kernel of its own.
        shape = shape._replace(channels=16, features=int(random.choice([16, width(random, 16)])))
    while shape.pixels * shape.taps * shape.input_pitch > 2e6:
        shape = shape._replace(images=1, channels=shape.channels // 2 + 1)
    monkeypatch.setattr(convolution, "choose_scheme", lambda _: scheme)
    x, w, dy, other = draw(
        random, shape.input_shape, shape.kernel_shape, shape.output_shape, shape.output_shape
    )
    (bias,), adds, relu = draw(random, shape.output_pitch), random.random() < 0.5, random.random() < 0.5
    (before, gain, shift), ramp, read = draw(random, x.shape, shape.input_pitch, shape.input_pitch), None, x
    if convolution.takes_ramp(shape, scheme) and random.random() < 0.5:
        ramp = Ramp(gain / 2, shift / 2)
        x = np.maximum(read * ramp.gain + ramp.shift, 0)

    patches = windows(shape, x).reshape(shape.pixels, shape.groups, -1).transpose(1, 0, 2).astype(float)
    matrices = w.transpose(3, 2, 0, 1).reshape(shape.groups, shape.features, -1).astype(float)
    outputs = dy.reshape(shape.pixels, shape.groups, -1).transpose(1, 0, 2)
    y = (patches @ matrices.mT).transpose(1, 0, 2).reshape(shape.output_shape) + bias + adds * other
    dx = add_windows(shape, (outputs @ matrices).transpose(1, 0, 2).reshape(windows(shape, x).shape))
    dx += adds * before
    dw = (
        (outputs.mT @ patches).reshape(shape.output_pitch, shape.channels, *w.shape[:2]).transpose(2, 3, 1, 0)
    )
    packed = convolution.pack(shape, scheme, w)
    got = (
        convolution.convolve(shape, scheme, read, packed, bias, other if adds else None, relu, ramp),
        convolution.input_gradient(shape, w, dy, before if adds else None),
        convolution.kernel_gradient(shape, read, dy, ramp),
    )
    # Where most of a tile is padding, the error is still that of a whole tile.
    terms = shape.taps * shape.channels, shape.taps * shape.features, shape.pixels * max(scheme.points, 1)
    for ours, wanted, count in zip(got, (np.maximum(y, 0) if relu else y, dx, dw), terms, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=2e-4 * count**0.5, err_msg=f"{shape} {scheme}")


def check_pools(random, _):
    window, channels = [(1, 1), (2, 2), (3, 3), (2, 5)][random.integers(4)], width(random, 70)
    axes = [random_axis(random, side, width(random, 4), random.choice([0, side - 1])) for side in window]
    if random.random() < 0.3:  # Tiles, which have kernels of their own.
        axes = [random_axis(random, side, side, 0) for side in window]
    shape = Geometry(width(random, 12), *axes, channels, channels)
    x, dy = draw(random, shape.input_shape, shape.output_shape)
    x = x.round()  # For ties.
    taps = windows(shape, x, -np.inf).reshape(*dy.shape, -1)
    is_first = (np.arange(shape.taps) == taps.argmax(-1)[..., None]).reshape(*dy.shape, *window)
    assert_close(pooling.max_pool(shape, x), taps.max(-1), 0)
    assert_close(pooling.max_pool_gradient(shape, x, dy), add_windows(shape, is_first * dy[..., None, None]))
    assert_close(pooling.sum_pool(shape, x), windows(shape, x).sum((-1, -2)))
    assert_close(
        pooling.sum_pool_gradient(shape, dy), add_windows(shape, np.ones(window) * dy[..., None, None])
    )


FORMULA = channelwise.Formula(lambda x, y, gain: [x * gain + y, x * x, y * y + 1], 2, 1, 2)


def check_channelwise(random, _):
    shape = width(random, 3000), width(random)
    x, y, gain = draw(random, shape, shape, shape[1])
    wanted = x * gain + y, (x * x).sum(0, float), (y * y + 1).sum(0, float)
    assert_close(channelwise.evaluate(FORMULA, x, y, gain), wanted)
    maps = [x, *draw(random, (shape[0], width(random)), (shape[0], width(random)))]
    assert_close(channelwise.evaluate(FORMULA, x, np.concatenate([y, maps[1]], -1), gain), wanted)
    np.testing.assert_array_equal(joining.concatenate(maps), np.concatenate(maps, -1))


def check_response(random, _):
    size, shape = int(random.integers(4, 6)), (width(random, 500), width(random))
    settings, (x, dy) = response.Response(size, 0.1, 2.0), draw(random, shape, shape)
    distance = np.subtract.outer(*[np.arange(shape[1])] * 2)
    is_near = (-(size // 2) <= distance) & (distance <= (size - 1) // 2)
    base = 2 + 0.1 * (x * x).astype(float) @ is_near
    assert_close(response.normalize(settings, x), x * base**-0.75)
    wanted = dy * base**-0.75 - 0.15 * x * ((dy * x * base**-1.75) @ is_near.T)
    assert_close(response.gradient(settings, x, dy), wanted)


def check_threefry(random, _):
    """The buffers here hold floats, whose bits are the words."""
    words, length = random.integers(2**32, size=2, dtype=np.uint32), width(random, 10_000)
    arguments = words.view(np.float32), np.zeros((), np.float32), length
    pairs, folded = (threefry.hashes(*arguments, is_folded).view(np.uint32) for is_folded in (False, True))
    np.testing.assert_array_equal(pairs, np.asarray(jax.random.split(words, 10_000))[:length])
    np.testing.assert_array_equal(folded, pairs[:, 0] ^ pairs[:, 1])


@pytest.mark.parametrize("count", [25, pytest.param(2500, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "check", [check_convolution, check_pools, check_channelwise, check_response, check_threefry]
)
def test_kernels_match_numpy_and_stay_inside_their_buffers(check, count, random, monkeypatch):
    for _ in range(count):
        check(random, monkeypatch)
