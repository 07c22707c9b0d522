"""Whole processes: killed, restarted on other devices, and joined over loopback."""

import json
import os
import random
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import cnnlab
from cnnlab.records import RunFolder, checkpoints
from tests import tiny

TRAIN = [
    "train",
    f"--model={tiny.__file__}:Small",
    "--dataset=pictures",
    "--batch_size=8",
    "--learning_rate=0.02",
]


@pytest.fixture
def start(tmp_path):
    tiny.write_folder(tmp_path / "pictures", count=54)  # 11 test images, which 4 does not divide.
    started = []

    def start(*arguments, devices=1):
        settings = {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        }
        settings |= {
            "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, "-m", "cnnlab", *arguments]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | settings, **output))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(*processes):
    outputs = [process.communicate(timeout=600)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs[0]


def wait_for_a_checkpoint(folder, process):
    before = checkpoints.steps(folder.checkpoints)[-1:]
    while checkpoints.steps(folder.checkpoints)[-1:] == before:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def assert_same_runs(got, wanted, tolerance=0.0):
    tiny.assert_trees_equal(
        *(cnnlab.load_run(run, tiny.Small()).variables for run in (got, wanted)), tolerance
    )
    ours, theirs = RunFolder(got), RunFolder(wanted)
    tiny.assert_trees_equal(ours.history(), theirs.history(), 10 * tolerance)
    keys = "test_examples", "top1_error", "loss"
    tiny.assert_trees_equal(*([run.result()[key] for key in keys] for run in (ours, theirs)), tolerance)


@pytest.mark.parametrize("crop", ["center", "area"])
@pytest.mark.parametrize(
    "kills", [pytest.param(3, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.exhaustive)]
)
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(start, tmp_path, kills, crop):
    """Saving takes nearly all of this run's time, so most kills fall in a save. A random crop streams."""
    command = [*TRAIN, f"--steps={30 * kills}", f"--recipe_option=crop={crop}"]
    finish(start(*command, "--workdir=whole"))
    folder, moments = RunFolder(tmp_path / "killed"), random.Random(0)
    for _ in range(kills):
        process = start(*command, "--workdir=killed", "--checkpoint_every=2")
        wait_for_a_checkpoint(folder, process)
        time.sleep(moments.uniform(0, 0.3))
        process.kill()
        process.wait()
    assert "continuing from step" in finish(start(*command, "--workdir=killed"))
    assert_same_runs(folder.path, tmp_path / "whole")


@pytest.mark.slow
def test_a_run_continues_and_is_scored_on_other_device_counts(start, tmp_path):
    command = [
        *TRAIN,
        "--steps=40",
        "--model_option=dropout=0",
        "--recipe_option=shift=0",
        "--recipe_option=flip=0",
    ]
    finish(start(*command, "--workdir=whole", devices=4))
    process = start(*command, "--workdir=moved", "--checkpoint_every=1", devices=4)
    wait_for_a_checkpoint(RunFolder(tmp_path / "moved"), process)
    process.terminate()
    assert "and saved" in process.communicate()[0]
    assert "continuing from step" in finish(start(*command, "--workdir=moved", devices=2))
    assert_same_runs(tmp_path / "moved", tmp_path / "whole", 1e-4)
    finish(start("evaluate", "--run=whole", *TRAIN[1:3], "--output=scores.json", devices=1))
    loss = json.loads((tmp_path / "scores.json").read_text())["loss"]
    np.testing.assert_allclose(loss, RunFolder(tmp_path / "whole").result()["loss"], atol=1e-5)


def on_two_hosts(start, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        hosts = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"]
    return [start(*arguments, *hosts, f"--process_id={index}", devices=2) for index in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("crop", ["center", "area"])
def test_two_hosts_match_one(start, tmp_path, crop):
    command = [*TRAIN, "--steps=10", f"--recipe_option=crop={crop}"]
    finish(start(*command, "--workdir=one", devices=4))
    assert "4 devices on 2 hosts" in finish(*on_two_hosts(start, *command, "--workdir=two"))
    assert_same_runs(tmp_path / "two", tmp_path / "one", 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_when_a_host_dies_the_other_says_so_and_the_job_resumes(start, tmp_path, victim):
    command = [*TRAIN, "--steps=60", "--workdir=run"]
    hosts = on_two_hosts(start, *command, "--checkpoint_every=1")
    wait_for_a_checkpoint(RunFolder(tmp_path / "run"), hosts[0])
    hosts.pop(victim).kill()
    output = hosts[0].communicate(timeout=120)[0]
    assert hosts[0].returncode
    assert "another process has gone" in output or "another task died" in output, output
    assert "continuing from step" in finish(*on_two_hosts(start, *command))
