"""ONNX Runtime, with all its graph optimisations, on PyTorch's export of the network.

An export takes long. To keep it for the next run, name a folder in the variable KEEP_ONNX_IN.
"""

import os
import tempfile
from pathlib import Path

import onnxruntime
import torch
import torch_networks
from serving import Case, Round, serve, timed


def prepare(mode: str, case: Case) -> Round:
    network = torch_networks.create(case.name, case.size, 3, case.classes, case.width).eval()
    images = torch.rand(case.batch, 3, case.size, case.size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(os.environ.get("KEEP_ONNX_IN", folder), "-".join(map(str, case[:4])) + ".onnx")
        if not path.exists():
            torch.onnx.export(network, (images,), path, input_names=["images"], verbose=False)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return timed(lambda: session.run(None, {"images": images.numpy()}), case.steps)


if __name__ == "__main__":
    serve(prepare, onnxruntime.__version__, lambda: None)
