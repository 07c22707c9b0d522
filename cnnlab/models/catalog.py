"""The published networks, each with its paper and its published errors."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from cnnlab.models.airbench import Airbench
from cnnlab.models.alexnet import AlexNet, TorchvisionAlexNet
from cnnlab.models.dense import MLP, Softmax
from cnnlab.models.densenet import CifarDenseNet, DenseNet
from cnnlab.models.googlenet import GoogLeNet
from cnnlab.models.lenet import LeNet1, LeNet4, LeNet5, ModernLeNet5
from cnnlab.models.net import Net
from cnnlab.models.nin import NiN
from cnnlab.models.parts import Network
from cnnlab.models.preactivation import PreActResNet, WideResNet
from cnnlab.models.resnet import CifarResNet, ResNet
from cnnlab.models.resnext import ResNeXt
from cnnlab.models.senet import SEResNet
from cnnlab.models.vgg import VGG
from cnnlab.models.zfnet import ZFNet


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """What the catalog knows of a named network. `describe` returns it.

    Attributes:
        name: what `create_model` takes.
        family: the group of networks that share their recipes.
        year: when the network appeared.
        paper: the authors and the title.
        image_shape: the paper's input, as (height, width, channels).
        network: the class.
        fields: the arguments that make the class this network.
        published: for each data set, the top-1 error in percent that was published for this very network.
        source: who published these errors.
        protocol: how they were measured. Errors of different protocols cannot be compared.

    Example:
        >>> from cnnlab.models import describe
        >>> info = describe("resnet20")
        >>> info.year, info.published
        (2015, {'cifar10': 8.75})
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


_LECUN_1989 = "LeCun, Generalization and network design strategies"
_LECUN_1998 = "LeCun et al., Gradient-based learning applied to document recognition"
_ALEXNET = "Krizhevsky et al., ImageNet classification with deep convolutional neural networks"
_VGG = "Simonyan and Zisserman, Very deep convolutional networks for large-scale image recognition"
_GOOGLENET = "Szegedy et al., Going deeper with convolutions"
_RESNET = "He et al., Deep residual learning for image recognition"
_PREACT = "He et al., Identity mappings in deep residual networks"
_RESNEXT = "Xie et al., Aggregated residual transformations for deep neural networks"
_ZFNET = "Zeiler and Fergus, Visualizing and understanding convolutional networks"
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
    ZFNet: ("zfnet", 2013, _ZFNET, _IMAGENET),
    NiN: ("nin", 2013, "Lin et al., Network in network", _CIFAR),
    VGG: ("vgg", 2014, _VGG, _IMAGENET),
    GoogLeNet: ("googlenet", 2014, _GOOGLENET, _IMAGENET),
    ResNet: ("resnet", 2015, _RESNET, _IMAGENET),
    CifarResNet: ("resnet", 2015, _RESNET, _CIFAR),
    PreActResNet: ("preact_resnet", 2016, _PREACT, _CIFAR),
    WideResNet: ("wrn", 2016, "Zagoruyko and Komodakis, Wide residual networks", _CIFAR),
    ResNeXt: ("resnext", 2017, _RESNEXT, _IMAGENET),
    DenseNet: ("densenet", 2017, _DENSENET, _IMAGENET),
    CifarDenseNet: ("densenet", 2017, _DENSENET, _CIFAR),
    SEResNet: ("se_resnet", 2017, "Hu et al., Squeeze-and-excitation networks", _IMAGENET),
    Airbench: ("airbench", 2024, "Jordan, 94% on CIFAR-10 in 3.29 seconds on a single GPU", _CIFAR),
}

_Published = tuple[dict[str, float], str, str]  # The errors, their source and their protocol.


def entry(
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
_HE_2016, _ZAGORUYKO = "He et al. (2016)", "Zagoruyko and Komodakis (2016)"
_median_of_5 = functools.partial(_cifar, protocol="shifts and flips, one test view, median of 5 runs")
_BOTTLENECKS: dict[str, Any] = {"bottleneck": True, "shortcut": "B"}

_ENTRIES = (
    entry("softmax", Softmax, _mnist(12.0)),
    entry("mlp", MLP, _mnist(3.05)),
    entry("mlp300", MLP, _mnist(4.7), hidden=(300,)),
    *(entry(f"net{number}", Net, number=number) for number in range(1, 6)),
    entry("lenet1", LeNet1, _mnist(1.7)),
    entry("lenet4", LeNet4, _mnist(1.1)),
    entry("lenet5", LeNet5, _mnist(0.95)),
    entry("lenet5_modern", ModernLeNet5),
    entry("alexnet", AlexNet, _imagenet(40.7, _KRIZHEVSKY_TEN_CROPS)),
    entry("alexnet_torchvision", TorchvisionAlexNet, _imagenet(43.478, _TORCHVISION)),
    entry("zfnet", ZFNet, _imagenet(38.4, ("Zeiler and Fergus (2013)", "10 crops"))),
    entry("nin", NiN, _cifar("Lin et al. (2013)", 8.81, protocol="whitened, shifts and flips")),
    entry("vgg11", VGG, _imagenet(29.6, _SIMONYAN_DENSE), configuration="A"),
    entry("vgg11_lrn", VGG, _imagenet(29.7, _SIMONYAN_DENSE), configuration="A", normalization="lrn"),
    entry("vgg13", VGG, _imagenet(28.7, _SIMONYAN_DENSE), configuration="B"),
    entry("vgg16_c", VGG, _imagenet(28.1, _SIMONYAN_DENSE), configuration="C"),
    entry("vgg16", VGG, _imagenet(27.0, _SIMONYAN_DENSE), configuration="D"),
    entry("vgg19", VGG, _imagenet(27.3, _SIMONYAN_DENSE), configuration="E"),
    entry("vgg11_bn", VGG, _imagenet(29.630, _TORCHVISION), configuration="A", normalization="batch"),
    entry("vgg13_bn", VGG, _imagenet(28.414, _TORCHVISION), configuration="B", normalization="batch"),
    entry("vgg16_bn", VGG, _imagenet(26.640, _TORCHVISION), configuration="D", normalization="batch"),
    entry("vgg19_bn", VGG, _imagenet(25.782, _TORCHVISION), configuration="E", normalization="batch"),
    entry("googlenet", GoogLeNet),
    entry(
        "googlenet_torchvision",
        GoogLeNet,
        _imagenet(30.222, _TORCHVISION),
        variant="torchvision",
        normalization="batch",
        dropout=0.2,
    ),
    entry("resnet18", ResNet, _imagenet(30.242, _TORCHVISION), blocks=(2, 2, 2, 2)),
    entry("resnet34", ResNet, _imagenet(24.52, _HE_TEN_CROPS), blocks=(3, 4, 6, 3)),
    entry("resnet50", ResNet, _imagenet(22.85, _HE_TEN_CROPS), blocks=(3, 4, 6, 3), bottleneck=True),
    entry("resnet101", ResNet, _imagenet(21.75, _HE_TEN_CROPS), blocks=(3, 4, 23, 3), bottleneck=True),
    entry("resnet152", ResNet, _imagenet(21.43, _HE_TEN_CROPS), blocks=(3, 8, 36, 3), bottleneck=True),
    entry("plain18", ResNet, _imagenet(27.94, _HE_TEN_CROPS), blocks=(2, 2, 2, 2), shortcut="none"),
    entry("plain34", ResNet, _imagenet(28.54, _HE_TEN_CROPS), blocks=(3, 4, 6, 3), shortcut="none"),
    entry("resnet20", CifarResNet, _cifar(_HE, 8.75), blocks=(3, 3, 3)),
    entry("resnet32", CifarResNet, _cifar(_HE, 7.51), blocks=(5, 5, 5)),
    entry("resnet44", CifarResNet, _cifar(_HE, 7.17), blocks=(7, 7, 7)),
    entry("resnet56", CifarResNet, _cifar(_HE, 6.97), blocks=(9, 9, 9)),
    entry(
        "resnet110",
        CifarResNet,
        _cifar(_HE, 6.61, protocol="shifts and flips, one test view, mean of 5 runs"),
        blocks=(18, 18, 18),
    ),
    entry("plain20", CifarResNet, blocks=(3, 3, 3), shortcut="none"),
    entry("plain56", CifarResNet, blocks=(9, 9, 9), shortcut="none"),
    entry("preact_resnet20", PreActResNet, blocks=(3, 3, 3)),
    entry("preact_resnet110", PreActResNet, _median_of_5(_HE_2016, 6.37), blocks=(18, 18, 18)),
    entry(
        "preact_resnet164",
        PreActResNet,
        _median_of_5(_HE_2016, 5.46, 24.33),
        blocks=(18, 18, 18),
        **_BOTTLENECKS,
    ),
    entry("wrn16_4", WideResNet, _median_of_5(_ZAGORUYKO, 5.02, 24.03), blocks=(2, 2, 2), widening=4),
    entry("wrn16_8", WideResNet, _median_of_5(_ZAGORUYKO, 4.27, 20.43), blocks=(2, 2, 2), widening=8),
    entry("wrn28_10", WideResNet, _median_of_5(_ZAGORUYKO, 4.00, 19.25), blocks=(4, 4, 4), widening=10),
    entry("wrn40_4", WideResNet, _median_of_5(_ZAGORUYKO, 4.53, 21.18), blocks=(6, 6, 6), widening=4),
    entry(
        "resnext50",
        ResNeXt,
        _imagenet(22.2, ("Xie et al. (2017)", "one crop")),
        blocks=(3, 4, 6, 3),
        bottleneck=True,
    ),
    entry("densenet121", DenseNet, _imagenet(25.02, _HUANG_ONE_CROP), blocks=(6, 12, 24, 16)),
    entry("densenet161", DenseNet, _imagenet(22.862, _TORCHVISION), blocks=(6, 12, 36, 24), growth=48),
    entry("densenet169", DenseNet, _imagenet(23.80, _HUANG_ONE_CROP), blocks=(6, 12, 32, 32)),
    entry("densenet201", DenseNet, _imagenet(22.58, _HUANG_ONE_CROP), blocks=(6, 12, 48, 32)),
    entry("densenet40", CifarDenseNet, _cifar(_HUANG, 5.24, 24.42), blocks=(12, 12, 12), bottleneck=False),
    entry("densenet_bc100", CifarDenseNet, _cifar(_HUANG, 4.51, 22.27), blocks=(16, 16, 16)),
    entry(
        "se_resnet50",
        SEResNet,
        _imagenet(23.29, ("Hu et al. (2017)", "one crop")),
        blocks=(3, 4, 6, 3),
        bottleneck=True,
    ),
    entry(
        "airbench94",
        Airbench,
        _cifar("Jordan (2024), with Muon", 5.99, protocol="six test views, mean of 200 runs"),
    ),
)
CATALOG = {info.name: info for info in _ENTRIES}

# Published, but too deep to belong in a listing that is built model by model.
UNLISTED = {
    "resnet1202": entry("resnet1202", CifarResNet, _cifar(_HE, 7.93), blocks=(200, 200, 200)),
    "preact_resnet1001": entry(
        "preact_resnet1001",
        PreActResNet,
        _median_of_5(_HE_2016, 4.92, 22.71),
        blocks=(111, 111, 111),
        **_BOTTLENECKS,
    ),
    "densenet264": entry("densenet264", DenseNet, _imagenet(22.15, _HUANG_ONE_CROP), blocks=(6, 12, 64, 48)),
}
