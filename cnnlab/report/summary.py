"""`cnnlab.summarize`: the layers of a network, as a list, a table and a picture."""

import functools
from collections.abc import Sequence

import flax.linen as nn

from cnnlab.analysis.summary import LayerSummary, summarize_layers
from cnnlab.models.counting import count_traced
from cnnlab.models.tracing import Trace, trace
from cnnlab.report.diagram import Drawing, draw_traced, name_of
from cnnlab.report.grid import Grid
from cnnlab.report.networks import layer_grid

MOST_ROWS_SHOWN = 30  # A notebook shows a longer table only on a click.


class Summary(list[LayerSummary]):
    """A list of a network's layers. It prints as a table, and a notebook shows its picture too.

    Attributes:
        table: the layers with their totals, as a `Grid`.

    Example:
        >>> from cnnlab import create_model
        >>> summary = summarize(create_model("mlp"), (28, 28, 1))
        >>> summary.table.columns()["Layer"]
        ['hidden1', 'hidden2', 'head', 'total']
    """

    def __init__(self, traced: Trace, name: str) -> None:
        super().__init__(summarize_layers(traced))
        self.table: Grid = layer_grid(name, traced.image.shape[1:], self, count_traced(traced))
        self._traced, self._name = traced, name

    @functools.cached_property
    def picture(self) -> Drawing:
        """The network with its feature maps to scale. `picture.save(path)` writes SVG, PNG or PDF."""
        return draw_traced(self._traced, self._name)

    def __reduce__(self) -> tuple[type, tuple[list[LayerSummary]]]:
        """A trace cannot be pickled, so a copy is a plain list."""
        return list, (list(self),)

    def __str__(self) -> str:
        return str(self.table)

    def _repr_html_(self) -> str:
        state = " open" if len(self) <= MOST_ROWS_SHOWN else ""
        table = f"<details{state}><summary>Layer by layer</summary>{self.table._repr_html_()}</details>"
        # These classes keep Jupyter from typesetting the dollars in a layer's name.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.picture.svg()}{table}</div>'


def summarize(model: nn.Module, image_shape: Sequence[int], name: str | None = None) -> Summary:
    """Lists and draws the layers of any linen module, from shapes alone.

    Args:
        model: the module. It needs no variables.
        image_shape: (height, width, channels).
        name: the title of the table and the picture. By default the catalog's name, or else the class's.

    Returns:
        The layers that lead to the logits, in order. Dropout has no row, nor has a block that only joins
        other layers.

    Example:
        >>> from cnnlab import create_model
        >>> s2 = summarize(create_model("lenet5"), (32, 32, 1))[1]
        >>> s2.name, s2.output_shape, s2.parameters, s2.connections, s2.receptive_field
        ('s2', (14, 14, 6), 12, 5880, (6, 6))
    """
    return Summary(trace(model, image_shape), name or name_of(model))
