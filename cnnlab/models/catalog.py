"""From a name to its network, its paper and its published figures."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from cnnlab.errors import UsageError, check_choice
from cnnlab.models.alexnet import AlexNet, TorchvisionAlexNet
from cnnlab.models.dense import MLP, Softmax
from cnnlab.models.densenet import CifarDenseNet, DenseNet
from cnnlab.models.fields import MAX_DEPTH
from cnnlab.models.googlenet import GoogLeNet
from cnnlab.models.lenet import LeNet1, LeNet4, LeNet5, ModernLeNet5
from cnnlab.models.net import Net
from cnnlab.models.parts import Network
from cnnlab.models.resnet import CifarResNet, ResNet
from cnnlab.models.vgg import VGG


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """A named network.

    `image_shape` is the input of its paper. `published` maps a data set to the top-1 error in percent
    that was published for this very network at full width. `source` says by whom, and `protocol` how it
    was measured: figures of different protocols cannot be compared.
    """

    name: str
    family: str
    year: int
    paper: str
    image_shape: tuple[int, int, int]
    network: type[Network] = dataclasses.field(repr=False)
    fields: Mapping[str, Any] = dataclasses.field(repr=False)
    published: Mapping[str, float]
    source: str
    protocol: str

    @property
    def convolutional(self) -> bool:
        """Whether any layer shares its weights between positions."""
        if self.network is Net:
            return self.fields["number"] >= 4
        return self.network not in (Softmax, MLP)


@dataclasses.dataclass(frozen=True)
class ImageNetResult:
    """A famous top-5 error on the ILSVRC test set, and that of one network on the validation set."""

    model: str
    ensemble_top5: float
    ensemble_protocol: str
    single_top5: float
    single_protocol: str


IMAGENET_WINNERS = (
    ImageNetResult("alexnet", 16.4, "5 networks", 18.2, "10 crops"),
    ImageNetResult("vgg19", 7.3, "7 networks of C, D and E; dense, 3 scales", 7.5, "dense, 3 scales"),
    ImageNetResult("googlenet", 6.7, "7 networks, 144 crops", 7.89, "144 crops (10.07 with one)"),
    ImageNetResult("resnet152", 3.57, "6 networks, two of depth 152", 4.49, "dense, 5 scales"),
)
HUMAN_TOP5 = 5.1  # One trained person on 1,500 images (Russakovsky et al., 2015).

_LECUN_1989 = "LeCun, Generalization and network design strategies"
_LECUN_1998 = "LeCun et al., Gradient-based learning applied to document recognition"
_ALEXNET = "Krizhevsky et al., ImageNet classification with deep convolutional neural networks"
_VGG = "Simonyan and Zisserman, Very deep convolutional networks for large-scale image recognition"
_GOOGLENET = "Szegedy et al., Going deeper with convolutions"
_RESNET = "He et al., Deep residual learning for image recognition"
_DENSENET = "Huang et al., Densely connected convolutional networks"

_MNIST, _CIFAR, _IMAGENET = (28, 28, 1), (32, 32, 3), (224, 224, 3)

# Family, year, paper and input of each kind of network.
_ORIGINS: dict[type[Network], tuple[str, int, str, tuple[int, int, int]]] = {
    Softmax: ("softmax", 1958, "Cox, The regression analysis of binary sequences", _MNIST),
    MLP: ("mlp", 1986, "Rumelhart et al., Learning representations by back-propagating errors", _MNIST),
    Net: ("net", 1989, _LECUN_1989, (16, 16, 1)),
    LeNet1: (
        "lenet",
        1990,
        "LeCun et al., Handwritten digit recognition with a back-propagation network",
        _MNIST,
    ),
    LeNet4: ("lenet", 1995, _LECUN_1998, (32, 32, 1)),
    LeNet5: ("lenet", 1998, _LECUN_1998, (32, 32, 1)),
    ModernLeNet5: ("lenet_modern", 1998, _LECUN_1998, (32, 32, 1)),
    AlexNet: ("alexnet", 2012, _ALEXNET, _IMAGENET),
    TorchvisionAlexNet: ("alexnet", 2012, _ALEXNET, _IMAGENET),
    VGG: ("vgg", 2014, _VGG, _IMAGENET),
    GoogLeNet: ("googlenet", 2014, _GOOGLENET, _IMAGENET),
    ResNet: ("resnet", 2015, _RESNET, _IMAGENET),
    CifarResNet: ("resnet", 2015, _RESNET, _CIFAR),
    DenseNet: ("densenet", 2017, _DENSENET, _IMAGENET),
    CifarDenseNet: ("densenet", 2017, _DENSENET, _CIFAR),
}

_Published = tuple[dict[str, float], str, str]  # The errors, their source and their protocol.


def _entry(
    name: str, network: type[Network], published: _Published = ({}, "", ""), **fields: Any
) -> ModelInfo:
    return ModelInfo(name, *_ORIGINS[network], network, fields, *published)


def _mnist(error: float) -> _Published:
    return {"mnist": error}, "LeCun et al. (1998)", "no distortions"


def _cifar(source: str, *errors: float, protocol: str = "shifts and flips, one test view") -> _Published:
    return dict(zip(("cifar10", "cifar100"), errors, strict=False)), source, protocol


def _imagenet(error: float, source_and_protocol: tuple[str, str]) -> _Published:
    return {"imagenet2012": error}, *source_and_protocol


_HE, _HUANG = "He et al. (2015)", "Huang et al. (2017)"
_KRIZHEVSKY_TEN_CROPS = "Krizhevsky et al. (2012)", "10 crops"
_SIMONYAN_DENSE = "Simonyan and Zisserman (2014)", "dense evaluation, side 256"
_HE_TEN_CROPS = _HE, "10 crops"
_HUANG_ONE_CROP = _HUANG, "one crop"
_TORCHVISION = "torchvision", "one crop"

_ENTRIES = (
    _entry("softmax", Softmax, _mnist(12.0)),
    _entry("mlp", MLP, _mnist(3.05)),
    _entry("mlp300", MLP, _mnist(4.7), hidden=(300,)),
    *(_entry(f"net{number}", Net, number=number) for number in range(1, 6)),
    _entry("lenet1", LeNet1, _mnist(1.7)),
    _entry("lenet4", LeNet4, _mnist(1.1)),
    _entry("lenet5", LeNet5, _mnist(0.95)),
    _entry("lenet5_modern", ModernLeNet5),
    _entry("alexnet", AlexNet, _imagenet(40.7, _KRIZHEVSKY_TEN_CROPS)),
    _entry("alexnet_torchvision", TorchvisionAlexNet, _imagenet(43.478, _TORCHVISION)),
    _entry("vgg11", VGG, _imagenet(29.6, _SIMONYAN_DENSE), configuration="A"),
    _entry("vgg11_lrn", VGG, _imagenet(29.7, _SIMONYAN_DENSE), configuration="A", normalization="lrn"),
    _entry("vgg13", VGG, _imagenet(28.7, _SIMONYAN_DENSE), configuration="B"),
    _entry("vgg16_c", VGG, _imagenet(28.1, _SIMONYAN_DENSE), configuration="C"),
    _entry("vgg16", VGG, _imagenet(27.0, _SIMONYAN_DENSE), configuration="D"),
    _entry("vgg19", VGG, _imagenet(27.3, _SIMONYAN_DENSE), configuration="E"),
    _entry("vgg11_bn", VGG, _imagenet(29.630, _TORCHVISION), configuration="A", normalization="batch"),
    _entry("vgg13_bn", VGG, _imagenet(28.414, _TORCHVISION), configuration="B", normalization="batch"),
    _entry("vgg16_bn", VGG, _imagenet(26.640, _TORCHVISION), configuration="D", normalization="batch"),
    _entry("vgg19_bn", VGG, _imagenet(25.782, _TORCHVISION), configuration="E", normalization="batch"),
    _entry("googlenet", GoogLeNet),
    _entry(
        "googlenet_torchvision",
        GoogLeNet,
        _imagenet(30.222, _TORCHVISION),
        variant="torchvision",
        normalization="batch",
        dropout=0.2,
    ),
    _entry("resnet18", ResNet, _imagenet(30.242, _TORCHVISION), blocks=(2, 2, 2, 2)),
    _entry("resnet34", ResNet, _imagenet(24.52, _HE_TEN_CROPS), blocks=(3, 4, 6, 3)),
    _entry("resnet50", ResNet, _imagenet(22.85, _HE_TEN_CROPS), blocks=(3, 4, 6, 3), bottleneck=True),
    _entry("resnet101", ResNet, _imagenet(21.75, _HE_TEN_CROPS), blocks=(3, 4, 23, 3), bottleneck=True),
    _entry("resnet152", ResNet, _imagenet(21.43, _HE_TEN_CROPS), blocks=(3, 8, 36, 3), bottleneck=True),
    _entry("plain18", ResNet, _imagenet(27.94, _HE_TEN_CROPS), blocks=(2, 2, 2, 2), shortcut="none"),
    _entry("plain34", ResNet, _imagenet(28.54, _HE_TEN_CROPS), blocks=(3, 4, 6, 3), shortcut="none"),
    _entry("resnet20", CifarResNet, _cifar(_HE, 8.75), blocks=(3, 3, 3)),
    _entry("resnet32", CifarResNet, _cifar(_HE, 7.51), blocks=(5, 5, 5)),
    _entry("resnet44", CifarResNet, _cifar(_HE, 7.17), blocks=(7, 7, 7)),
    _entry("resnet56", CifarResNet, _cifar(_HE, 6.97), blocks=(9, 9, 9)),
    _entry(
        "resnet110",
        CifarResNet,
        _cifar(_HE, 6.61, protocol="shifts and flips, one test view, mean of 5 runs"),
        blocks=(18, 18, 18),
    ),
    _entry("plain20", CifarResNet, blocks=(3, 3, 3), shortcut="none"),
    _entry("plain56", CifarResNet, blocks=(9, 9, 9), shortcut="none"),
    _entry("densenet121", DenseNet, _imagenet(25.02, _HUANG_ONE_CROP), blocks=(6, 12, 24, 16)),
    _entry("densenet161", DenseNet, _imagenet(22.862, _TORCHVISION), blocks=(6, 12, 36, 24), growth=48),
    _entry("densenet169", DenseNet, _imagenet(23.80, _HUANG_ONE_CROP), blocks=(6, 12, 32, 32)),
    _entry("densenet201", DenseNet, _imagenet(22.58, _HUANG_ONE_CROP), blocks=(6, 12, 48, 32)),
    _entry("densenet40", CifarDenseNet, _cifar(_HUANG, 5.24, 24.42), blocks=(12, 12, 12), bottleneck=False),
    _entry("densenet_bc100", CifarDenseNet, _cifar(_HUANG, 4.51, 22.27), blocks=(16, 16, 16)),
)
_CATALOG = {entry.name: entry for entry in _ENTRIES}

# Published, but too deep to belong in a listing that is built model by model.
_UNLISTED = {
    "resnet1202": _entry("resnet1202", CifarResNet, _cifar(_HE, 7.93), blocks=(200, 200, 200)),
    "densenet264": _entry("densenet264", DenseNet, _imagenet(22.15, _HUANG_ONE_CROP), blocks=(6, 12, 64, 48)),
}

# CIFAR networks of any depth = step * n + rest, with n blocks or layers in each of three stages.
_SERIES: dict[str, tuple[type[Network], int, int, dict[str, Any]]] = {
    "resnet": (CifarResNet, 6, 2, {}),
    "plain": (CifarResNet, 6, 2, {"shortcut": "none"}),
    "densenet": (CifarDenseNet, 3, 4, {"bottleneck": False}),
    "densenet_bc": (CifarDenseNet, 6, 4, {}),
}


def list_models() -> list[str]:
    """The catalog, oldest first. `describe` and `create_model` also take other CIFAR depths."""
    return list(_CATALOG)


def relatives(network: type, blocks: int) -> list[ModelInfo]:
    """The named networks of this class: the published ones, their plain twins, and the members of its
    CIFAR series that have this many blocks in each stage."""
    names = [*_CATALOG, *_UNLISTED, "plain50", "plain101", "plain152"]
    for series, (_, step, rest, _) in _SERIES.items():
        if (depth := step * blocks + rest) <= MAX_DEPTH:
            names.append(f"{series}{depth}")
    return [info for info in map(describe, names) if info.network is network]


def describe(name: str) -> ModelInfo:
    """A name of the catalog, or resnetN, plainN (N = 6n + 2), densenetN (3n + 4) or densenet_bcN (6n + 4)."""
    if known := _CATALOG.get(name) or _UNLISTED.get(name):
        return known
    if name in ("lenet2", "lenet3"):
        raise UsageError("No LeNet-2 or LeNet-3 was published. Use lenet1, lenet4, lenet5, or net1 to net5.")
    match = re.fullmatch(rf"({'|'.join(_SERIES)})([1-9][0-9]{{0,8}})", name)
    if not match:
        check_choice("model", name, _CATALOG)
    assert match
    series, depth = match[1], int(match[2])
    if series == "plain" and (twin := _CATALOG.get(f"resnet{depth}")):
        return _entry(name, twin.network, **{**twin.fields, "shortcut": "none"})
    network, step, rest, fields = _SERIES[series]
    count, remainder = divmod(depth - rest, step)
    if count < 1 or remainder or depth > MAX_DEPTH:
        listed = ", ".join(other for other in _CATALOG if re.fullmatch(rf"{series}\d+", other))
        raise UsageError(
            f"Unknown model {name!r}. Use {listed}, or any CIFAR depth {step}n+{rest} up to {MAX_DEPTH}."
        )
    return _entry(name, network, blocks=(count,) * 3, **fields)
