"""cnnlab's networks in idiomatic PyTorch, as the peer of the benchmarks. Imports only torch.

Each has the parameters and the arithmetic of its namesake, and takes NCHW images. Convert model and
input to `torch.channels_last` for the best speed.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def scaled(maps: int, width: float, multiple: int = 1) -> int:
    return max(1, round(maps * width / multiple)) * multiple


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def conv(inputs: int, maps: int, size: int, stride: int = 1, **options: int) -> nn.Module:
    return nn.Conv2d(inputs, maps, size, stride, **({"padding": size // 2} | options))


def conv_relu(inputs: int, maps: int, size: int, stride: int = 1, **options: int) -> nn.Module:
    return nn.Sequential(conv(inputs, maps, size, stride, **options), relu())


def conv_norm(inputs: int, maps: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(conv(inputs, maps, size, stride, bias=False), nn.BatchNorm2d(maps))


def overlapping_pool() -> nn.Module:
    return nn.MaxPool2d(3, 2, ceil_mode=True)


def pad_to_32(size: int, background: float = 0.0) -> list[nn.Module]:
    margin = 32 - size
    return [nn.ConstantPad2d((margin // 2, margin - margin // 2) * 2, background)] if margin > 0 else []


def flat_size(layers: Sequence[nn.Module], channels: int, size: int) -> int:
    with torch.no_grad():
        return nn.Sequential(*layers).eval()(torch.zeros(1, channels, size, size)).numel()


def classifier(inputs: int, units: int, classes: int) -> list[nn.Module]:
    hidden = [nn.Linear(inputs, units), relu(), nn.Dropout(), nn.Linear(units, units), relu(), nn.Dropout()]
    return [nn.Flatten(), *hidden, nn.Linear(units, classes)]


def global_head(maps: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(maps, classes)]


def mlp(size: int, channels: int, classes: int, width: float) -> nn.Module:
    hidden = [nn.Linear(size * size * channels, 300), nn.Sigmoid(), nn.Linear(300, 100), nn.Sigmoid()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, classes))


class ScaledTanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 1.7159 * torch.tanh(x * (2 / 3))


class Subsample(nn.Module):
    def __init__(self, maps: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((maps, 1, 1), 0.25))
        self.bias = nn.Parameter(torch.zeros(maps, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, functional.avg_pool2d(x, 2, divisor_override=1), self.scale)


class C3(nn.Module):
    """Stores the 60 kernels of the table, and spreads them over a full one for a single convolution."""

    TABLE = "012 123 234 345 045 015 0123 1234 2345 0345 0145 0125 0134 1245 0235 012345"

    def __init__(self) -> None:
        super().__init__()
        links = [6 * j + int(i) for j, row in enumerate(self.TABLE.split()) for i in row]
        self.register_buffer("links", torch.tensor(links))
        self.weight = nn.Parameter(torch.randn(len(links), 5, 5) / 10)
        self.bias = nn.Parameter(torch.zeros(16))

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.new_zeros(96, 5, 5).index_copy(0, self.links, self.weight)
        return functional.conv2d(x, kernel.view(16, 6, 5, 5), self.bias)


class RBF(nn.Module):
    """Its codes are random, which costs the same as digits."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.randn(classes, 84).sign())

    def forward(self, x: Tensor) -> Tensor:
        return -(x[:, None] - self.codes).square().sum(-1)


def lenet5(size: int, channels: int, classes: int, width: float) -> nn.Module:
    layers = pad_to_32(size, -0.1)
    for layer in nn.Conv2d(channels, 6, 5), Subsample(6), C3(), Subsample(16), nn.Conv2d(16, 120, 5):
        layers += [layer, ScaledTanh()]
    f6 = nn.Linear(flat_size(layers, channels, size), 84)
    return nn.Sequential(*layers, nn.Flatten(), f6, ScaledTanh(), RBF(classes))


def alexnet(size: int, channels: int, classes: int, width: float) -> nn.Module:
    a, b, c, units = (scaled(maps, width, 2) for maps in (96, 256, 384, 1024 if size <= 64 else 4096))
    lrn = functools.partial(nn.LocalResponseNorm, 5, alpha=5e-4, k=2.0)
    if size <= 64:
        layers = [*pad_to_32(size), conv_relu(channels, a, 5, 2)]
    else:
        layers = [conv_relu(channels, a, 11, 4, padding=0 if size == 227 else 2)]
    layers += [lrn(), overlapping_pool(), conv_relu(a, b, 5, groups=2), lrn(), overlapping_pool()]
    layers += [conv_relu(b, c, 3), conv_relu(c, c, 3, groups=2), conv_relu(c, b, 3, groups=2)]
    layers.append(overlapping_pool())
    return nn.Sequential(*layers, *classifier(flat_size(layers, channels, size), units, classes))


def vgg(stages: Sequence[int], norm: bool, size: int, channels: int, classes: int, width: float) -> nn.Module:
    layers, inputs = pad_to_32(size), channels
    for count, maps in zip(stages, (scaled(n, width) for n in (64, 128, 256, 512, 512)), strict=True):
        for _ in range(count):
            layers += [conv(inputs, maps, 3), *([nn.BatchNorm2d(maps)] if norm else []), relu()]
            inputs = maps
        layers.append(nn.MaxPool2d(2))
    units = scaled(512 if size <= 64 else 4096, width)
    return nn.Sequential(*layers, *classifier(inputs * max(1, size // 32) ** 2, units, classes))


class Inception(nn.Module):
    def __init__(self, inputs: int, maps: Sequence[int]) -> None:
        super().__init__()
        ones, reduce3, threes, reduce5, fives, projected = maps
        self.outputs = ones + threes + fives + projected
        self.branches = nn.ModuleList(
            [
                conv_relu(inputs, ones, 1),
                nn.Sequential(conv_relu(inputs, reduce3, 1), conv_relu(reduce3, threes, 3)),
                nn.Sequential(conv_relu(inputs, reduce5, 1), conv_relu(reduce5, fives, 5)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_relu(inputs, projected, 1)),
            ]
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


class GoogLeNet(nn.Module):
    """Returns (logits, aux1, aux2) in training mode, and the logits alone in evaluation."""

    MODULES = (
        (64, 96, 128, 16, 32, 32),
        (128, 128, 192, 32, 96, 64),
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
        (256, 160, 320, 32, 128, 128),
        (384, 192, 384, 48, 128, 128),
    )

    def __init__(self, size: int, channels: int, classes: int, width: float) -> None:
        super().__init__()
        n = functools.partial(scaled, width=width)
        small = size <= 64
        stem = [*pad_to_32(size), conv_relu(channels, n(64), *((3, 1) if small else (7, 2)))]
        stem += [overlapping_pool(), nn.LocalResponseNorm(5), conv_relu(n(64), n(64), 1)]
        stem += [conv_relu(n(64), n(192), 3), nn.LocalResponseNorm(5), overlapping_pool()]
        blocks: list[Inception] = []
        for maps in self.MODULES:
            blocks.append(Inception(blocks[-1].outputs if blocks else n(192), [n(m) for m in maps]))
        self.to_4a = nn.Sequential(*stem, *blocks[:2], overlapping_pool(), blocks[2])
        self.to_4d = nn.Sequential(*blocks[3:6])
        *pool, head = global_head(blocks[-1].outputs, classes)
        self.rest = nn.Sequential(blocks[6], overlapping_pool(), *blocks[7:], *pool, nn.Dropout(0.4), head)
        side = max(size, 32) // 8 if small else (size + 1) // 16

        def auxiliary(inputs: int) -> nn.Module:
            layers = [nn.AvgPool2d(min(5, side), 3), conv_relu(inputs, n(128), 1), nn.Flatten()]
            dense = [nn.Linear(flat_size(layers, inputs, side), n(1024)), relu(), nn.Dropout(0.7)]
            return nn.Sequential(*layers, *dense, nn.Linear(n(1024), classes))

        self.aux1, self.aux2 = auxiliary(blocks[2].outputs), auxiliary(blocks[5].outputs)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        after_4a = self.to_4a(x)
        after_4d = self.to_4d(after_4a)
        logits = self.rest(after_4d)
        return (logits, self.aux1(after_4a), self.aux2(after_4d)) if self.training else logits


class Block(nn.Module):
    """A v1 block, with shortcut B if `project` and A if not."""

    def __init__(self, inputs: int, maps: int, stride: int, bottleneck: bool, project: bool) -> None:
        super().__init__()
        self.outputs = 4 * maps if bottleneck else maps
        layers = [conv_norm(inputs, maps, 1 if bottleneck else 3, stride), relu(), conv_norm(maps, maps, 3)]
        if bottleneck:
            layers += [relu(), conv_norm(maps, self.outputs, 1)]
        self.branch = nn.Sequential(*layers)
        self.stride, self.added = stride, self.outputs - inputs
        self.projection = conv_norm(inputs, self.outputs, 1, stride) if project and self.added else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        if self.projection is not None:
            x = self.projection(x)
        elif self.added:
            x = functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return y.add_(x).relu_()


def stem(channels: int, maps: int, small: bool) -> list[nn.Module]:
    if small:
        return [conv_norm(channels, maps, 3), relu()]
    return [conv_norm(channels, maps, 7, 2), relu(), nn.MaxPool2d(3, 2, 1)]


def resnet(
    blocks: Sequence[int], bottleneck: bool, size: int, channels: int, classes: int, width: float
) -> nn.Module:
    cifar = len(blocks) == 3
    inputs = maps = scaled(16 if cifar else 64, width)
    layers = stem(channels, maps, cifar or size <= 64)
    for stage, count in enumerate(blocks):
        for i in range(count):
            block = Block(inputs, maps * 2**stage, 2 if stage and not i else 1, bottleneck, project=not cifar)
            layers.append(block)
            inputs = block.outputs
    return nn.Sequential(*layers, *global_head(inputs, classes))


def composite(inputs: int, maps: int, size: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(inputs), relu(), conv(inputs, maps, size, bias=False)]


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*composite(inputs, 4 * growth, 1), *composite(4 * growth, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.branch(x)], 1)


def densenet(
    blocks: Sequence[int], growth: int, size: int, channels: int, classes: int, width: float
) -> nn.Module:
    growth = scaled(growth, width)
    maps = 2 * growth
    layers = [conv(channels, maps, 3, bias=False)] if len(blocks) == 3 else stem(channels, maps, size <= 64)
    for i, count in enumerate(blocks, 1):
        layers += [DenseLayer(maps + j * growth, growth) for j in range(count)]
        maps += count * growth
        if i < len(blocks):
            layers += [*composite(maps, maps // 2, 1), nn.AvgPool2d(2)]
            maps //= 2
    return nn.Sequential(*layers, nn.BatchNorm2d(maps), relu(), *global_head(maps, classes))


def airbench(size: int, channels: int, classes: int, width: float) -> nn.Module:
    """Its whitening filters are random, which costs the same."""

    def norm(maps: int) -> list[nn.Module]:
        layer = nn.BatchNorm2d(maps, eps=1e-12, momentum=0.4)
        layer.weight.requires_grad = False
        return [layer, nn.GELU()]

    inputs, side = 8 * channels, (size - 1) // 8
    layers = [nn.Conv2d(channels, inputs, 2), nn.GELU()]
    layers[0].weight.requires_grad = False
    for maps in (scaled(n, width) for n in (64, 256, 256)):
        layers += [conv(inputs, maps, 3, bias=False), nn.MaxPool2d(2), *norm(maps)]
        layers += [conv(maps, maps, 3, bias=False), *norm(maps)]
        inputs = maps
    return nn.Sequential(*layers, nn.MaxPool2d(side), nn.Flatten(), nn.Linear(inputs, classes, bias=False))


NETWORKS: dict[str, Callable[[int, int, int, float], nn.Module]] = {
    "mlp": mlp,
    "lenet5": lenet5,
    "alexnet": alexnet,
    "vgg11_bn": functools.partial(vgg, (1, 1, 2, 2, 2), True),
    "vgg16": functools.partial(vgg, (2, 2, 3, 3, 3), False),
    "googlenet": GoogLeNet,
    "resnet20": functools.partial(resnet, (3, 3, 3), False),
    "resnet18": functools.partial(resnet, (2, 2, 2, 2), False),
    "resnet50": functools.partial(resnet, (3, 4, 6, 3), True),
    "densenet_bc100": functools.partial(densenet, (16, 16, 16), 12),
    "densenet121": functools.partial(densenet, (6, 12, 24, 16), 32),
    "airbench94": airbench,
}


def create(name: str, image_size: int, channels: int, num_classes: int, width: float = 1.0) -> nn.Module:
    """The twin of `cnnlab.create_model(name, num_classes, image_size, width)`, in training mode."""
    model = NETWORKS[name](image_size, channels, num_classes, width)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):  # PyTorch's default lets a deep plain network's signal die out.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear" if name == "lenet5" else "relu")
    return model.train()
