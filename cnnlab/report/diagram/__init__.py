"""The picture of a network: feature maps to scale, with branches and shortcuts."""

from cnnlab.report.diagram.drawing import Drawing
from cnnlab.report.diagram.sheet import draw_network, draw_traced, name_of

__all__ = ["Drawing", "draw_network", "draw_traced", "name_of"]
