"""Tests run on one CPU device, with their own caches, and cannot reach the network."""

import copy
import functools
import gc
import os
import re
import tempfile
from unittest import mock

import pytest
from hypothesis import settings

from tests import bucket

XLA_FLAGS = [
    "--xla_backend_optimization_level=1",  # for the tests' own programs, as for a run's
    "--xla_cpu_parallel_codegen_split_count=1",
]
MALLOC = "hugetlb=1", f"mmap_threshold={2**25}", f"trim_threshold={2**30}", f"top_pad={2**24}"

if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and subprocesses inherit these
    _scratch = tempfile.TemporaryDirectory(prefix="flax-zoo-tests-")
    os.environ |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
        "JAX_COMPILATION_CACHE_DIR": f"{_scratch.name}/compiled",
        "ZOO_DATA": f"{_scratch.name}/data",
        "TFDS_DATA_DIR": f"{_scratch.name}/tfds",
        "ZOO_MIRROR": "http://127.0.0.1:9",
        "HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "1"),  # 0 lets the parity tests download
        **bucket.environment("http://127.0.0.1:9"),
        "NO_PROXY": "127.0.0.1",
        # For speed. Every core has a worker, so more threads only take time from another test.
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
        "XLA_FLAGS": " ".join([*XLA_FLAGS, os.environ.get("XLA_FLAGS", "")]).strip(),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in MALLOC),
    }

gc.set_threshold(100_000)  # tracing makes millions of objects, and few of them are garbage

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


# Whole programs, other processes, the largest net, and most of the shared checks of each model.
SLOW = re.compile(
    r"/test_(manual|notebooks|faults|cluster|remote|benchmarks|processes|memory|sweep|tfds)\.py"
    r"|learns_and_predicts\[inception"
    r"|test_every_model\.py::(?!test_its_card|.*\[(toy|mlp)\]|test_it_passes_its_threshold"
    r"\[(convnet|transformer|dae|gsn|capsules|fast_weights)\])"
)


def pytest_itemcollected(item):
    """Three models always train on two hosts, and the others with `-m thorough`."""
    if SLOW.search(item.nodeid):
        item.add_marker("slow")
    if "two_hosts_of_two_devices" in item.name and not re.search("dae|convnet|toy", item.name):
        item.add_marker("thorough")


def pytest_sessionfinish():
    gc.freeze()  # or pytest's last collections take seconds, and xdist interrupts a slow worker


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _parse_the_digits_once():
    from zoo.data import OFFLINE

    digits = functools.cache(OFFLINE["mnist_5k"])
    with mock.patch.dict(OFFLINE, mnist_5k=lambda: copy.deepcopy(digits())):
        yield
