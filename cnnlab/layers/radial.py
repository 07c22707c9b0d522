"""LeNet-5's output: Euclidean radial basis functions around fixed class codes."""

from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

Codes = Literal["digits", "random"]

# The paper shows its 7x12 bitmaps only as a figure, so these were drawn for cnnlab.
_DIGITS = """
..###.. ...##.. .#####. ######. .....#. ####### ...###. ####### .#####. .#####.
.##.##. ..###.. ##...## .....## ....##. ##..... ..##... ####### ##...## ##...##
##...## .####.. #....## .....## ...###. ##..... .##.... .....## ##...## ##...##
##...## ...##.. .....## ....##. ..####. ##..... ##..... ....##. ##...## ##...##
##...## ...##.. .....## ...##.. .##.##. ######. ##..... ....##. .##.##. ##...##
##...## ...##.. ....##. ..####. ##..##. .....## ######. ...##.. ..###.. .######
##...## ...##.. ...##.. .....## ##..##. .....## ###..## ...##.. .##.##. .....##
##...## ...##.. ..##... .....## ####### .....## ##...## ..##... ##...## .....##
##...## ...##.. .##.... .....## ####### .....## ##...## ..##... ##...## ....##.
##...## ...##.. ##..... .....## ....##. #....## ##...## .##.... ##...## ...##..
.##.##. ...##.. ####### ##..##. ....##. ##..##. ##...## .##.... ##...## ..##...
..###.. .###### ####### .####.. ....##. .####.. .#####. .##.... .#####. .##....
"""


def class_codes(num_classes: int, length: int = 84, codes: Codes = "digits") -> np.ndarray:
    """A vector of +1 and -1 for each class.

    Args:
        num_classes: the number of vectors.
        length: the length of each.
        codes: with "digits", ten codes of 84 are pictures of the digits, 12 rows of 7. Any others, and all
            with "random", are random and the same on every run.

    Example:
        >>> from cnnlab.layers import class_codes
        >>> class_codes(10)[0, :7].tolist()  # The top row of the 0.
        [-1.0, -1.0, 1.0, 1.0, 1.0, -1.0, -1.0]
    """
    if codes == "digits" and (num_classes, length) == (10, 84):
        pixels = np.array(list("".join(_DIGITS.split()))).reshape(12, 10, 7)
        ink = (pixels == "#").swapaxes(0, 1).reshape(10, 84)
    else:
        # Saved runs do not store the codes, and NumPy freezes the stream of RandomState alone.
        ink = np.random.RandomState(1998).rand(num_classes, length) < 0.5
    return np.where(ink, 1, -1).astype(np.float32)


class RBF(nn.Module):
    """Logit i is minus the squared distance from the input to the code of class i, in float32.

    The codes are constants, so the layer has no parameters.

    Args:
        features: the number of classes.
        codes: "digits" or "random", as for `class_codes`.

    Example:
        >>> from cnnlab.layers import RBF, class_codes
        >>> RBF(10).apply({}, class_codes(10)[7:8]).argmax().item()
        7
    """

    features: int
    codes: Codes = "digits"

    def __call__(self, x: jax.Array) -> jax.Array:
        centres = class_codes(self.features, x.shape[-1], self.codes)
        return -jnp.square(x.astype(jnp.float32)[..., None, :] - centres).sum(-1)
