"""LeNet-5 on MNIST in PyTorch, as a whole job: cnnlab's network, default recipe, validation and test.

python benchmarks/torch_lenet.py DIGITS.npz EPOCHS SEEDS
"""

import sys

import numpy as np
import torch
import torch_networks
from torch.nn import functional

BATCH, RATE, DECAY, TEMPERATURE, HELD_OUT = 64, 0.008, 0.1, 16, 6000


def shifted(images: torch.Tensor) -> torch.Tensor:
    windows = functional.pad(images, (1, 1, 1, 1)).unfold(1, 28, 1).unfold(2, 28, 1)
    return windows[torch.arange(len(images)), *torch.randint(3, (2, len(images)))]


def scaled(images: torch.Tensor) -> torch.Tensor:
    return (images[:, None] / 200 - 0.1).to(memory_format=torch.channels_last)


@torch.no_grad()
def error(network: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    answers = torch.cat([network(scaled(part)).argmax(-1) for part in images.split(250)])
    return 100 * (answers != labels).float().mean().item()


def train(data: dict[str, torch.Tensor], epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    network = torch_networks.create("lenet5", 28, 1, 10).to(memory_format=torch.channels_last)
    network[-3].weight.data.normal_(0, (0.01 / 120) ** 0.5)
    kernels = [weight for name, weight in network.named_parameters() if name.endswith("weight")]
    others = [weight for name, weight in network.named_parameters() if not name.endswith("weight")]
    groups = [{"params": kernels, "weight_decay": DECAY}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, RATE, fused=True)
    images, labels = data["x_train"], data["y_train"]
    steps = epochs * -(-(len(labels) - HELD_OUT) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.2 * steps), (steps - step) / (0.8 * steps))
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(labels) - HELD_OUT).split(BATCH):
            optimizer.zero_grad()
            logits = network(scaled(shifted(images[batch]))) / TEMPERATURE
            functional.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        print(
            f"validation error {error(network, images[-HELD_OUT:], labels[-HELD_OUT:]):.2f}%", file=sys.stderr
        )
    return error(network, data["x_test"], data["y_test"])


if __name__ == "__main__":
    arrays = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
    for seed in map(int, sys.argv[3].split(",")):
        print(f"test error {train(arrays, int(sys.argv[2]), seed):.2f}%")
