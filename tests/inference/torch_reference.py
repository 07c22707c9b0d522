"""torchvision's networks in NumPy, channel first, with random tensors under torchvision's names."""

import zlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from cnnlab.models.googlenet import MODULES


class Reference:
    """Running a network fills `tensors` with its state_dict, and `stages` with some of its NHWC maps."""

    def __init__(self, divisor=1, classes=5):
        self.divisor, self.classes = divisor, classes
        self.tensors, self.stages = {}, {}

    def draw(self, name, shape, low, high):
        random = np.random.default_rng(zlib.crc32(name.encode()))
        self.tensors[name] = low + (high - low) * random.random(shape, np.float32)
        return self.tensors[name]

    def weight(self, name, *shape):
        limit = float(np.sqrt(6 / np.prod(shape[1:])))
        return self.draw(f"{name}.weight", shape, -limit, limit)

    def windows(self, x, size, stride, padding, fill=0.0, ceil=False):
        extra = -(x.shape[2] - size) % stride if ceil else 0
        x = np.pad(x, [(0, 0), (0, 0), *[(padding, padding + extra)] * 2], constant_values=fill)
        return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def conv(self, x, name, maps, size, stride=1, padding=None, bias=False, groups=1):
        weight = self.weight(name, maps, x.shape[1] // groups, size, size)
        patches = self.windows(x, size, stride, size // 2 if padding is None else padding)
        pairs = zip(np.split(patches, groups, axis=1), np.split(weight, groups), strict=True)
        y = np.concatenate([np.einsum("nchwij,fcij->nfhw", *pair, optimize=True) for pair in pairs], axis=1)
        return y + self.draw(f"{name}.bias", (maps,), -0.1, 0.1)[:, None, None] if bias else y

    def norm(self, x, name, epsilon=1e-5):
        self.tensors[f"{name}.num_batches_tracked"] = np.array(7)
        ranges = {
            "weight": (0.7, 1.3),
            "bias": (-0.1, 0.1),
            "running_mean": (-0.1, 0.1),
            "running_var": (0.7, 1.3),
        }
        scale, bias, mean, variance = (
            self.draw(f"{name}.{leaf}", x.shape[1:2], *limits)[:, None, None]
            for leaf, limits in ranges.items()
        )
        return (x - mean) / np.sqrt(variance + epsilon) * scale + bias

    def linear(self, x, name, units):
        x = x.reshape(len(x), -1)
        return x @ self.weight(name, units, x.shape[1]).T + self.draw(f"{name}.bias", (units,), -0.1, 0.1)

    def max_pool(self, x, size, stride, padding=0, ceil=False):
        return self.windows(x, size, stride, padding, -np.inf, ceil).max((4, 5))

    def classifier(self, x, *indices):
        for index in indices[:2]:
            x = relu(self.linear(x, f"classifier.{index}", 4096 // self.divisor))
        return self.linear(x, f"classifier.{indices[2]}", self.classes)

    def alexnet(self, x):
        for index, maps, size in (0, 64, 11), (3, 192, 5), (6, 384, 3), (8, 256, 3), (10, 256, 3):
            stride, padding = (4, 2) if index == 0 else (1, None)
            x = relu(
                self.conv(x, f"features.{index}", maps // self.divisor, size, stride, padding, bias=True)
            )
            x = self.max_pool(x, 3, 2) if index in (0, 3, 10) else x
        return self.classifier(x, 1, 4, 6)

    def vgg11_bn(self, x):
        for index, maps in zip(
            (0, 4, 8, 11, 15, 18, 22, 25), (64, 128, 256, 256, 512, 512, 512, 512), strict=True
        ):
            x = self.conv(x, f"features.{index}", maps // self.divisor, 3, bias=True)
            x = relu(self.norm(x, f"features.{index + 1}"))
            x = self.max_pool(x, 2, 2) if index in (0, 4, 11, 18, 25) else x
        return self.classifier(x, 0, 3, 6)

    def stem(self, x, conv, norm):
        x = self.max_pool(relu(self.norm(self.conv(x, conv, 64 // self.divisor, 7, 2), norm)), 3, 2, 1)
        self.stages["pool1"] = x.transpose(0, 2, 3, 1)
        return x

    def resnet18(self, x, blocks=(2, 2, 2, 2), bottleneck=False, groups=1, gated=False):
        x = self.stem(x, "conv1", "bn1")
        for stage, count in enumerate(blocks):
            for block in range(count):
                name, maps = f"layer{stage + 1}.{block}", 64 * 2**stage // self.divisor
                stride = 2 if stage and not block else 1
                inner = 2 * maps if groups > 1 else maps
                layers = (
                    [(inner, 1, 1), (inner, 3, stride, None, False, groups), (4 * maps, 1, 1)]
                    if bottleneck
                    else [(maps, 3, stride), (maps, 3, 1)]
                )
                y = x
                for i, layer in enumerate(layers, 1):
                    y = self.norm(self.conv(relu(y), f"{name}.conv{i}", *layer), f"{name}.bn{i}")
                if gated:
                    y = self.gate(y, f"{name}.se")
                if x.shape != y.shape:
                    x = self.norm(
                        self.conv(x, f"{name}.downsample.0", y.shape[1], 1, stride), f"{name}.downsample.1"
                    )
                x = relu(x + y)
                self.stages[f"conv{stage + 2}_{block + 1}"] = x.transpose(0, 2, 3, 1)
        return self.linear(x.mean((2, 3)), "fc", self.classes)

    def resnet50(self, x):
        return self.resnet18(x, (3, 4, 6, 3), bottleneck=True)

    def resnext50(self, x):
        return self.resnet18(x, (3, 4, 6, 3), bottleneck=True, groups=32 // self.divisor)

    def se_resnet50(self, x):
        return self.resnet18(x, (3, 4, 6, 3), bottleneck=True, gated=True)

    def gate(self, x, name):
        """timm's squeeze-and-excitation, whose dense layers are 1x1 convolutions."""
        hidden = self.conv(x.mean((2, 3), keepdims=True), f"{name}.fc1", x.shape[1] // 16, 1, bias=True)
        return x * expit(self.conv(relu(hidden), f"{name}.fc2", x.shape[1], 1, bias=True))

    def densenet121(self, x):
        def composite(x, name, suffix, maps, size):
            return self.conv(
                relu(self.norm(x, f"features.{name}.norm{suffix}")),
                f"features.{name}.conv{suffix}",
                maps,
                size,
            )

        x, growth = self.stem(x, "features.conv0", "features.norm0"), 32 // self.divisor
        for block, count in enumerate((6, 12, 24, 16), 1):
            for layer in range(1, count + 1):
                name = f"denseblock{block}.denselayer{layer}"
                x = np.concatenate(
                    [x, composite(composite(x, name, 1, 4 * growth, 1), name, 2, growth, 3)], 1
                )
            if block < 4:
                x = self.windows(composite(x, f"transition{block}", "", x.shape[1] // 2, 1), 2, 2, 0).mean(
                    (4, 5)
                )
        return self.linear(relu(self.norm(x, "features.norm5")).mean((2, 3)), "classifier", self.classes)

    def googlenet(self, x):
        def unit(x, name, maps, size, stride=1):
            return relu(
                self.norm(
                    self.conv(x, f"{name}.conv", maps // self.divisor, size, stride), f"{name}.bn", 1e-3
                )
            )

        x = self.max_pool(unit(x, "conv1", 64, 7, 2), 3, 2, ceil=True)
        x = self.max_pool(unit(unit(x, "conv2", 64, 1), "conv3", 192, 3), 3, 2, ceil=True)
        for label, (a, b, c, d, e, f) in MODULES.items():
            name = f"inception{label}.branch"
            second = unit(unit(x, f"{name}2.0", b, 1), f"{name}2.1", c, 3)
            third = unit(unit(x, f"{name}3.0", d, 1), f"{name}3.1", e, 3)
            x = np.concatenate(
                [
                    unit(x, f"{name}1", a, 1),
                    second,
                    third,
                    unit(self.max_pool(x, 3, 1, 1), f"{name}4.1", f, 1),
                ],
                1,
            )
            x = self.max_pool(x, 3 if label == "3b" else 2, 2, ceil=True) if label in ("3b", "4e") else x
        return self.linear(x.mean((2, 3)), "fc", self.classes)


def relu(x):
    return np.maximum(x, 0)
