"""The well-known top-5 errors of the ImageNet competitions."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class ImageNetResult:
    """The top-5 error of an entry to the ImageNet competition, beside that of a single network.

    `IMAGENET_WINNERS` holds those of AlexNet, VGG, GoogLeNet and ResNet. `HUMAN_TOP5` is the error of one
    trained person on 1,500 images (Russakovsky et al., 2015).

    Attributes:
        model: the name in the catalog.
        ensemble_top5: the competition entry's error on the test set, in percent.
        ensemble_protocol: the networks and views behind it.
        single_top5: the error of one network on the validation set, in percent.
        single_protocol: the views behind it.

    Example:
        >>> from cnnlab.models import IMAGENET_WINNERS
        >>> first = IMAGENET_WINNERS[0]
        >>> first.model, first.ensemble_top5, first.single_top5
        ('alexnet', 16.4, 18.2)
    """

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
HUMAN_TOP5 = 5.1
