"""Tests run on one CPU device, with their own caches, and cannot reach the network."""

import os
import tempfile

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and subprocesses inherit these
    _scratch = tempfile.TemporaryDirectory(prefix="flax-zoo-tests-")
    os.environ |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
        "JAX_COMPILATION_CACHE_DIR": f"{_scratch.name}/compiled",
        "ZOO_DATA": f"{_scratch.name}/data",
        "TFDS_DATA_DIR": f"{_scratch.name}/tfds",
        "ZOO_MIRROR": "http://127.0.0.1:9",
        "NO_PROXY": "127.0.0.1",
    }

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
