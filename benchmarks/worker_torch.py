"""PyTorch on a batch that is already on the device.

The modes are "eager" on NCHW and, all on NHWC: "channels_last"; "compile", on a GPU with `reduce-overhead`;
"frozen", for inference, with BatchNorm folded; and "graph", in which a GPU replays
a whole compiled step, optimiser and all, as one CUDA graph. "bfloat16" is "channels_last" under autocast.
"""

import functools
from collections.abc import Callable

import torch
import torch._inductor.config
import torch_networks
from serving import Case, Round, serve, timed
from torch.fx.experimental.optimization import fuse

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def prepare(mode: str, case: Case) -> Round:
    torch.backends.cudnn.benchmark = torch._inductor.config.freezing = True
    place = {
        "device": DEVICE,
        "memory_format": torch.contiguous_format if mode == "eager" else torch.channels_last,
    }
    network = torch_networks.create(case.name, case.size, 3, case.classes, case.width).to(**place)
    images = torch.rand(case.batch, 3, case.size, case.size).to(**place)
    labels = torch.arange(case.batch, device=DEVICE) % 10
    is_mixed = "bfloat16" in (mode, case.dtype)
    precision = functools.partial(torch.autocast, DEVICE, torch.bfloat16, is_mixed, False)

    def compiled(function: Callable) -> Callable:
        style = "reduce-overhead" if ON_GPU and mode == "compile" else None
        return torch.compile(function, mode=style, disable=mode not in ("compile", "graph"))

    if not case.trains:
        torch.set_grad_enabled(False)
        network.eval()
        if mode == "frozen":
            network = fuse(network).to(**place)
        forward = precision()(compiled(network))
        return timed(lambda: forward(images).cpu(), case.steps)

    optimizer = torch.optim.SGD(network.parameters(), 1e-4, 0.9, fused=True)

    @compiled
    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        outputs = network(images)
        heads = outputs if isinstance(outputs, tuple) else (outputs,)
        main, *auxiliary = (torch.nn.functional.cross_entropy(logits, labels) for logits in heads)
        return main + 0.3 * sum(auxiliary)

    def step() -> None:
        optimizer.zero_grad()
        with precision():
            value = loss(images, labels)
        value.backward()
        optimizer.step()

    wait = torch.get_device_module(DEVICE).synchronize
    return timed(captured(step) if mode == "graph" else step, case.steps, wait)


def captured(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return lambda alive=step: graph.replay()  # The graph points into the tensors that `step` holds.


if __name__ == "__main__":
    serve(prepare, torch.__version__, lambda: torch.cuda.max_memory_allocated() if ON_GPU else None)
