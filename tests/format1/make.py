"""Wrote runs.tar.gz, with cnnlab 0.1.0 (commit c9b1481) on Python 3.11 and JAX 0.10.2. It needs that release.

Run it in an empty folder. Each unfinished run has a finished twin, which shows where it should end.
"""

import contextlib
import os
import shutil
import signal
import tarfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
from PIL import Image

import cnnlab
from cnnlab.training.journal import Journal

HERE = Path(__file__).parent
SHORT = {"steps": 24, "batch_size": 16, "checkpoint_every": 12}
RUNS = {
    "resnet8": {"model": "resnet8", "model_options": {"width": 0.25}},
    "own": {"model": "nets.py:Net", "model_options": {"maps": 6}},
    "own_optimizer": {"model": "nets.py:Net", "optimizer": optax.sgd(0.02, 0.9)},
    "colours": {"model": "softmax", "data": "colours"},
}


def write_colours():
    random = np.random.RandomState(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        Path("colours", name).mkdir(parents=True)
        for number in range(12):
            pixels = random.randint(0, 200, (8, 8, 3)) + 25 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(f"colours/{name}/{number}.png")


def train_half(**arguments):
    save = Journal.save

    def save_and_stop(journal, step, checkpoint):
        save(journal, step, checkpoint)
        os.kill(os.getpid(), signal.SIGINT)

    with mock.patch.object(Journal, "save", save_and_stop), contextlib.suppress(KeyboardInterrupt):
        cnnlab.train(**arguments)


jax.config.update("jax_num_cpu_devices", 4)
shutil.copy(HERE / "nets.py", "nets.py")
write_colours()
for name, arguments in RUNS.items():
    cnnlab.train(**arguments, **SHORT, workdir=f"finished/{name}")
    train_half(**arguments, **SHORT, workdir=f"unfinished/{name}")
cnnlab.train("lenet5", steps=24, batch_size=16, workdir="finished/lenet5")
cnnlab.train("net5", steps=24, batch_size=16, runs_dir="runs")
cnnlab.compare(["net5", "nets.py:Net"], seeds=2, steps=24, batch_size=16, workdir="comparison")
shutil.rmtree("comparison/figures")
Path("comparison/report.html").unlink()
with tarfile.open(HERE / "runs.tar.gz", "w:gz") as archive:
    for name in "colours", "finished", "unfinished", "runs", "comparison":
        archive.add(name)
