"""What cnnlab asks of devices and clusters. No accelerator or cluster takes part: they are stand-ins."""

import os
import signal
import socket
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
from absl import flags

from cnnlab import devices
from cnnlab.cli import process
from cnnlab.cli.flags import define_host_flags


@pytest.mark.parametrize(
    ("backend", "facts", "dtype"),
    [
        ("cpu", {}, "float32"),
        ("gpu", {"compute_capability": "7.5"}, "float32"),
        ("gpu", {"compute_capability": "8.0"}, "bfloat16"),
        ("gpu", {"compute_capability": "12.0"}, "bfloat16"),
        ("gpu", {"compute_capability": "gfx942"}, "bfloat16"),
        ("tpu", {}, "bfloat16"),
    ],
)
def test_bfloat16_is_the_default_only_where_it_gains(backend, facts, dtype, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(**facts)])
    assert devices.default_dtype() == dtype


def test_an_option_that_xla_has_renamed_costs_only_speed(monkeypatch):
    real = devices.COMPILER_OPTIONS["cpu"]
    assert devices.known_options(real) == real
    monkeypatch.setitem(devices.COMPILER_OPTIONS, "cpu", real | {"xla_cpu_no_such_option": 1})
    np.testing.assert_array_equal(devices.Devices().map(lambda x: x + 1)(np.zeros(4)), np.ones(4))


@pytest.mark.parametrize(("tasks", "restriction"), [("2", {"local_device_ids": []}), ("8", {})])
def test_under_slurm_a_hosts_only_process_gets_all_its_gpus(tasks, restriction, monkeypatch):
    slurm = {"JOB_ID": "5", "STEP_NODELIST": "n[1-2]", "STEP_NUM_NODES": "2", "NTASKS": tasks}
    environment = {f"SLURM_{name}": value for name, value in slurm.items()} | {"SLURMD_NODENAME": "n1"}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **arguments: asked.update(arguments))
    devices.join_hosts()
    del asked["heartbeat_timeout_seconds"]
    assert asked == {"coordinator_bind_address": f"n1:{environment['JAX_COORDINATOR_PORT']}", **restriction}


def test_several_hosts_keep_no_cache_of_compilations(monkeypatch):
    steps, values = [], flags.FlagValues()
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(process, "_cache_compilations", lambda: steps.append("cache"))
    monkeypatch.setattr(devices, "join_hosts", lambda *_: steps.append("join"))
    define_host_flags(values)
    for arguments in [], ["--detect_cluster"]:
        values(["train", *arguments])
        process.execute(lambda: None, values)
    assert steps == ["cache", "join"]


def test_sigterm_stops_a_process_that_has_joined_others():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    code = f"""
import os, signal, time, cnnlab
cnnlab.devices.join_hosts("{address}", 1, 0)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(9)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGTERM
