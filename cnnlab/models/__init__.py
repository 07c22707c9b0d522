"""The networks, one family per file, with a catalog of their names and tools that work on any module."""

from cnnlab.models.airbench import Airbench
from cnnlab.models.alexnet import AlexNet, TorchvisionAlexNet
from cnnlab.models.calling import activations
from cnnlab.models.catalog import ModelInfo
from cnnlab.models.counting import Counts, count
from cnnlab.models.dense import MLP, Softmax
from cnnlab.models.densenet import CifarDenseNet, DenseBlock, DenseLayer, DenseNet, Transition
from cnnlab.models.factory import create_model, form, model_options
from cnnlab.models.googlenet import AuxiliaryHead, GoogLeNet, Inception
from cnnlab.models.identity import changed_options, identify
from cnnlab.models.lenet import LeNet1, LeNet4, LeNet5, ModernLeNet5
from cnnlab.models.names import describe, list_models
from cnnlab.models.net import Net
from cnnlab.models.nin import NiN
from cnnlab.models.parts import Network
from cnnlab.models.preactivation import (
    PreActBasicBlock,
    PreActBlock,
    PreActBottleneck,
    PreActResNet,
    WideResNet,
)
from cnnlab.models.residual_blocks import BasicBlock, Bottleneck, ResidualBlock
from cnnlab.models.resnet import CifarResNet, ResNet
from cnnlab.models.resnext import ResNeXt, ResNeXtBlock
from cnnlab.models.senet import SEBasicBlock, SEBottleneck, SEResNet, SqueezeExcitation
from cnnlab.models.vgg import VGG
from cnnlab.models.winners import HUMAN_TOP5, IMAGENET_WINNERS, ImageNetResult
from cnnlab.models.zfnet import ZFNet

__all__ = [
    "HUMAN_TOP5",
    "IMAGENET_WINNERS",
    "MLP",
    "VGG",
    "Airbench",
    "AlexNet",
    "AuxiliaryHead",
    "BasicBlock",
    "Bottleneck",
    "CifarDenseNet",
    "CifarResNet",
    "Counts",
    "DenseBlock",
    "DenseLayer",
    "DenseNet",
    "GoogLeNet",
    "ImageNetResult",
    "Inception",
    "LeNet1",
    "LeNet4",
    "LeNet5",
    "ModelInfo",
    "ModernLeNet5",
    "Net",
    "Network",
    "NiN",
    "PreActBasicBlock",
    "PreActBlock",
    "PreActBottleneck",
    "PreActResNet",
    "ResNeXt",
    "ResNeXtBlock",
    "ResNet",
    "ResidualBlock",
    "SEBasicBlock",
    "SEBottleneck",
    "SEResNet",
    "Softmax",
    "SqueezeExcitation",
    "TorchvisionAlexNet",
    "Transition",
    "WideResNet",
    "ZFNet",
    "activations",
    "changed_options",
    "count",
    "create_model",
    "describe",
    "form",
    "identify",
    "list_models",
    "model_options",
]
