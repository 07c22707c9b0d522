"""MATLAB files as SVHN has them: `X` of [height, width, channels, count], and the labels `y`."""

import math
import zlib
from pathlib import Path

import numpy as np

from cnnlab.data import arrays
from cnnlab.data.found import Found, some, sorted_part
from cnnlab.errors import UsageError


def read_mat(path: Path) -> Found:
    import scipy.io

    try:
        declared = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
        keys = {name.lower(): name for name in declared}
        if not {"x", "y"} <= keys.keys():
            raise UsageError(
                f"{path} holds {some(list(declared), 6) or 'nothing'}. cnnlab reads .mat files as SVHN "
                "has them: X of [height, width, channels, count], and the labels y."
            )
        arrays.check_fits_in_memory(math.prod(declared[keys["x"]]), f"The array X of {path}")
        stored = scipy.io.loadmat(path, variable_names=[keys["x"], keys["y"]])
    except UsageError:
        raise
    except NotImplementedError:
        raise UsageError(f"{path} is in MATLAB's format 7.3, which is not read. Save it with -v7.") from None
    except (OSError, ValueError, TypeError, IndexError, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise UsageError(f"{path} is cut off, damaged or no MATLAB file ({error}).") from None
    images, labels = stored[keys["x"]], np.squeeze(stored[keys["y"]])
    if images.shape[-1] == len(labels):
        images = np.moveaxis(images, -1, 0)
    labels = arrays.as_labels(labels, len(images), f"The labels y of {path}")
    is_svhn = "32x32" in path.name or "svhn" in path.name.lower()
    if is_svhn and set(labels.tolist()) <= set(range(1, 11)):  # It writes the digit 0 as 10.
        labels %= 10
    return Found({"train": sorted_part(images, arrays.as_names(labels), path.name)})
