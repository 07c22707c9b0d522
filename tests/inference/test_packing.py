import flax.linen as nn
import jax
import numpy as np

from cnnlab import Preprocessing, ops
from cnnlab.inference import classifier
from cnnlab.inference.packing import with_packed_kernels
from cnnlab.layers import Conv, LocalConv
from cnnlab.ops.kernels import convolution


class Mixed(nn.Module):
    """One kernel on maps of two sizes, a layer inside a transform, and one without shared weights."""

    @nn.compact
    def __call__(self, pixels):
        shared = Conv(3, 3)
        x = shared(shared(pixels / 255)[:, 1:, 2:])
        return LocalConv(2, 3)(nn.remat(Conv)(4, 3)(x))


def test_kernels_are_packed_once_for_each_shape_and_change_nothing(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 7, 7, 3), np.uint8)
    variables = jax.jit(Mixed().init)(jax.random.key(0), pixels)
    wanted = jax.jit(Mixed().apply)(variables, pixels)
    shapes, pack = [], convolution.pack

    def note(shape, scheme, kernel):
        if shape.features == 3:
            shapes.append(shape.input_shape[:3])
        return pack(shape, scheme, kernel)

    monkeypatch.setattr(convolution, "pack", note)
    logits = with_packed_kernels(Mixed().apply, variables)
    for rows in slice(0, 1), slice(1, 2), slice(1, 3):
        np.testing.assert_allclose(logits(pixels[rows]), wanted[rows], atol=1e-5)
    assert shapes == ([(1, 7, 7), (1, 6, 5), (2, 7, 7), (2, 6, 5)] if ops.uses_kernels() else [])


def test_a_large_batch_goes_through_in_equal_parts(monkeypatch):
    sizes = []

    class Small(nn.Module):
        @nn.compact
        def __call__(self, images):
            sizes.append(len(images))
            return Conv(2, 3)(images).mean((1, 2))

    pixels = np.random.default_rng(0).integers(0, 256, (7, 5, 5, 3), np.uint8)
    variables = jax.jit(Small().init)(jax.random.key(0), pixels / 255)
    network = classifier.Classifier(Small(), variables, Preprocessing(5, 5), ("a", "b"))
    wanted = jax.jit(network.apply)(variables, pixels)
    sizes.clear()
    monkeypatch.setattr(classifier, "MOST_PIXELS_ON_CPU", 3 * 5 * 5)
    np.testing.assert_allclose(network.logits(pixels), wanted, atol=1e-5)
    assert set(sizes) == {3 if jax.default_backend() == "cpu" else 7}
