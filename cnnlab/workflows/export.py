"""`cnnlab.export`: a trained network as one file that other libraries read."""

import dataclasses
import functools
import importlib.util
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.serialization import to_state_dict
from flax.traverse_util import flatten_dict

import cnnlab
from cnnlab import files, models
from cnnlab.errors import UsageError, blaming
from cnnlab.files import Location
from cnnlab.inference import Classifier
from cnnlab.plans.entries import Model
from cnnlab.plans.networks import catalog_name
from cnnlab.workflows.runs import Run, load_run


def export(source: Run | Classifier | Location, output: Location, *, model: Model | None = None) -> Path:
    """Writes a trained network as an ONNX model, or its weights as a safetensors file.

    The ONNX model takes any number of uint8 NHWC `images` of the network's size, and gives the `logits`
    that `Classifier.logits` gives in float32. Both kinds of file hold the class names and the preprocessing
    in their metadata. If the export fails, nothing is written.

    Args:
        source: a run, its folder, or any classifier, such as `load_pretrained` gives.
        output: a path that ends in .onnx, which needs the extra `onnx`, or in .safetensors.
        model: for the folder of a run of your own module, that module again.

    Returns:
        The path of the file.

    Raises:
        UsageError: if a layer has no form in ONNX. The message names it.

    Example:
        >>> import cnnlab
        >>> run = cnnlab.train("softmax", steps=5, verbose=False)
        >>> cnnlab.export(run, "digits.onnx").name
        'digits.onnx'
    """
    serialize = choose_format(output)
    if isinstance(source, str | os.PathLike):
        classifier = load_run(source, model, "float32")
    elif not isinstance(source, Run | Classifier):
        raise UsageError(f"export takes a run, its folder or a classifier, not a {type(source).__name__}.")
    elif model is not None:
        raise UsageError("`model` is for a run's folder. This source already holds its model.")
    else:
        classifier = source.classifier if isinstance(source, Run) else source
    path = Path(output).expanduser()
    files.write_output(path, serialize(classifier))
    return path


def choose_format(output: Location) -> Callable[[Classifier], bytes]:
    """The function that makes the content of a file with this ending."""
    ending = Path(output).suffix.lower()
    if ending == ".safetensors":
        return _as_safetensors
    if ending != ".onnx":
        raise UsageError(f"The output must end in .onnx or .safetensors, and {output} does not.")
    if importlib.util.find_spec("onnx") is None:
        raise UsageError('Exporting to ONNX needs the extra `onnx`. In a clone: pip install ".[onnx]".')
    return _as_onnx


def _as_onnx(classifier: Classifier) -> bytes:
    import onnx

    from cnnlab.inference.onnx.translation import translate

    name = catalog_name(classifier.model) or type(classifier.model).__name__
    if "dtype" in classifier.model.__dataclass_fields__:
        classifier = dataclasses.replace(classifier, model=classifier.model.clone(dtype=jnp.float32))
    with blaming(name):
        apply = functools.partial(classifier.apply, jax.device_put(classifier.variables))
        exported = translate(apply, classifier.preprocessing.shape, name)
    exported.producer_name, exported.producer_version = "cnnlab", cnnlab.__version__
    exported.doc_string = "From uint8 images, [batch, height, width, channels], to logits, [batch, classes]."
    # The graph scales the pixels itself, and a reader must not do so again.
    metadata = _metadata(classifier)
    del metadata["preprocessing"]["mean"], metadata["preprocessing"]["std"]
    onnx.helper.set_model_props(exported, _as_text(metadata))
    content = exported.SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    return content


def _as_safetensors(classifier: Classifier) -> bytes:
    model, architecture = classifier.model, None
    if name := catalog_name(model):
        architecture = {"name": name, "num_classes": model.num_classes, **models.changed_options(model)}
    metadata = _metadata(classifier) | {
        "architecture": architecture,
        "temperature": classifier.temperature,
        "prior": classifier.prior,
    }
    leaves = flatten_dict(to_state_dict(classifier.variables), sep="/")
    tensors = {name: np.asarray(leaf, order="C") for name, leaf in leaves.items()}
    return safetensors.numpy.save(tensors, {"format": "flax", **_as_text(metadata)})


def _metadata(classifier: Classifier) -> dict[str, Any]:
    return {
        "class_names": classifier.class_names,
        "class_ids": classifier.class_ids,
        "preprocessing": dataclasses.asdict(classifier.preprocessing),
    }


def _as_text(metadata: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(files.as_stored(value)) for key, value in metadata.items()}
