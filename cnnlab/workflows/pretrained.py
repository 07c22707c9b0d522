"""`cnnlab.load_pretrained`: trained weights from any source."""

import os

import jax.numpy as jnp
from flax.typing import Dtype

from cnnlab.errors import UsageError
from cnnlab.files import Location
from cnnlab.inference import Classifier, pretrained
from cnnlab.plans.entries import Model
from cnnlab.plans.networks import is_run
from cnnlab.plans.stored import stored_classifier
from cnnlab.records import RunFolder


def load_pretrained(
    source: Location, *, model: Model | None = None, dtype: Dtype = jnp.float32, for_training: bool = False
) -> Classifier:
    """Loads trained weights, without PyTorch.

    Args:
        source: the hub id of a timm model; a folder with such a model's config.json and model.safetensors;
            a safetensors file in torchvision's layout; or the folder of one of your runs.
        model: for a file, the architecture, if it is not to be recognised from the tensors. For a run of
            your own module, that module again.
        dtype: the precision of the computation. The variables are float32.
        for_training: takes the size at which timm trained the weights, not that at which it tests them.

    Returns:
        A classifier with the weights' own preprocessing and class names.

    Raises:
        UsageError: if the source cannot be had, or its network is not supported.

    Example:
        >>> import tempfile, cnnlab
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run = cnnlab.train("softmax", "mnist_5k", steps=1, workdir=folder, verbose=False)
        ...     cnnlab.load_pretrained(folder).class_names[:3]
        ('0', '1', '2')
    """
    if is_run(os.fspath(source)):
        return stored_classifier(RunFolder(source), model, jnp.dtype(dtype).name)
    if not isinstance(model, str | None):
        raise UsageError(f"{source} is no run folder, so model must be the name of an architecture.")
    return pretrained.load_pretrained(source, model=model, dtype=dtype, for_training=for_training)
