"""Where a run computes: the devices, their mesh, the precision and the compiler's settings."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jax.experimental import mesh_utils
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from zoo import cluster
from zoo.errors import Refusal
from zoo.recipe import Compute, Tree

Platform = Literal["auto", "cpu", "gpu", "tpu"]
Precision = Literal["auto", "float32", "bfloat16"]

AXES = ("copies", "shards")  # of the state. A batch is divided along both.

# In these versions, Colab's among them, XNNPACK on a CPU may multiply by an earlier matrix that lay
# at the same address. The variable covers code outside our programs, if none has compiled yet.
FAULTY_XNNPACK = jax.__version_info__ < (0, 8, 3)
if FAULTY_XNNPACK:
    os.environ["XLA_FLAGS"] = f"--xla_cpu_use_xnnpack=false {os.environ.get('XLA_FLAGS', '')}"


@dataclass(frozen=True)
class Placement:
    """Each device has a part of every batch, and the whole state or with --fsdp a shard of it."""

    mesh: Mesh
    compute: Compute
    available: int  # devices that could have been used

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def by_example(self, axis: int = 0) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, AXES))

    def sharding(self, leaf: Any) -> NamedSharding:
        """A matrix is cut along its longest axis that divides. A vector is not worth it."""
        shards = self.mesh.shape["shards"]
        divisible = [axis for axis, size in enumerate(leaf.shape) if size % shards == 0]
        if shards == 1 or leaf.ndim < 2 or not divisible:
            return self.replicated
        axis = max(divisible, key=leaf.shape.__getitem__)
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, "shards"))

    def abstract(self, state: Tree) -> Tree:
        """Shapes and shardings: enough to compile for `state`, or to restore it."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding(x)), state
        )

    def uncut(self, state: Tree) -> float:
        """The share of `state` that --fsdp was meant to cut and cannot, unless it is negligible."""
        if self.mesh.shape["shards"] == 1:
            return 0
        leaves = jax.tree.leaves(state)
        whole = [x for x in leaves if x.ndim >= 2 and self.sharding(x).is_fully_replicated]
        share = sum(x.size for x in whole) / sum(x.size for x in leaves)
        return share if share >= 0.01 else 0

    def put(self, array: Any, sharding: NamedSharding | None = None) -> jax.Array:
        """From an array that every host has. Each device is sent its own part and no more."""
        sharding = sharding or self.sharding(array)
        if isinstance(array, jax.Array) and array.sharding.device_set == sharding.device_set:
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    def own_rows(self, batch_size: int) -> np.ndarray:
        """Which examples of a batch this host's devices take."""
        parts = self.by_example().addressable_devices_indices_map((batch_size,)).values()
        return np.unique([np.arange(batch_size)[part] for part in parts])

    def from_own_rows(self, batch: Tree, axis: int = 0) -> Tree:
        """The whole batch, from each host's `own_rows` of it."""
        if not self.mesh.is_multi_process:
            return batch
        return jax.make_array_from_process_local_data(self.by_example(axis), batch)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        return self.compute.jit(function, **{"out_shardings": self.replicated, **options})

    @property
    def hardware(self) -> str:
        kind = f"{self.mesh.size} x {self.mesh.devices.flat[0].device_kind}"
        if self.compute.platform == "cpu":
            kind = f"{os.cpu_count()} CPU cores"
        return f"{kind}, {np.dtype(self.compute.dtype).name}"

    def __str__(self) -> str:
        used, kind = self.mesh.size, self.mesh.devices.flat[0].device_kind
        platform = self.compute.platform
        text = f"{used} {platform} device{'s' * (used > 1)}" + f" ({kind})" * (kind != platform)
        if self.mesh.is_multi_process:
            text += f" in {cluster.size()} processes"
        if used < self.available:
            text += f" of {self.available}, as many as divide the batch"
        if (shards := self.mesh.shape["shards"]) > 1:
            text += f", the state in {shards} shards"
        return f"{text}, {np.dtype(self.compute.dtype).name}"


def place(
    batch_size: int,
    *,
    accumulate: int = 1,
    fsdp: int = 1,
    platform: Platform = "auto",
    precision: Precision = "auto",
    deterministic: bool = False,
    use_all: bool = False,
    all_hosts: bool = False,
) -> Placement:
    """Takes as many devices as divide the batch. With `use_all` or many hosts, it takes all."""
    _use_compilation_cache()
    find = jax.devices if all_hosts else jax.local_devices
    try:
        devices = find(backend=None if platform == "auto" else platform)
    except RuntimeError as error:
        extra = "tpu" if platform == "tpu" else "cuda"
        raise Refusal(
            f"JAX cannot use --device {platform}: {error}\n"
            f'Install its build of JAX with `pip install ".[{extra}]"`, or use --device cpu.'
        ) from None
    total, many_hosts = len(devices), all_hosts and cluster.size() > 1
    if total % fsdp:
        fitting = ", ".join(str(count) for count in range(1, total + 1) if total % count == 0)
        raise Refusal(
            f"--fsdp {fsdp} does not divide the number of devices. Use one of: {fitting}."
        )
    least = total if use_all or many_hosts else fsdp
    if batch_size % (unit := least * accumulate):
        nearest = sorted({max(1, batch_size // unit) * unit, (batch_size // unit + 1) * unit})
        among = [f"{least} devices"] * (least > 1) + [f"--accumulate {accumulate}"] * (
            accumulate > 1
        )
        raise Refusal(
            f"--batch-size {batch_size} does not divide among {' times '.join(among)}. "
            f"Use {' or '.join(map(str, nearest))}."
        )
    used = max(n for n in range(least, total + 1, least) if batch_size // accumulate % n == 0)
    shape = used // fsdp, fsdp
    if many_hosts:  # so that a pod's shards lie along its links
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        grid = np.array(devices[:used]).reshape(shape)
    mesh, compute = Mesh(grid, AXES), compute_on(devices[0], precision, deterministic)
    return Placement(mesh, dataclasses.replace(compute, mesh=mesh if used > 1 else None), total)


def compute_on(device: Any, precision: Precision, deterministic: bool = False) -> Compute:
    # NVIDIA's bfloat16 begins with Ampere, 8.0. AMD names its chips instead, as in "gfx90a".
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    ampere = device.platform == "gpu" and generation.isdigit() and int(generation) >= 8
    native = ampere or device.platform == "tpu"
    half = precision == "bfloat16" or (precision == "auto" and native)
    flags: dict[str, Any] = {"xla_gpu_deterministic_ops": True} if deterministic else {}
    if device.platform == "cpu":
        # LLVM's higher levels compile up to five times as long, and our steps run no faster.
        flags["xla_backend_optimization_level"] = 1
        flags |= {"xla_cpu_use_xnnpack": False} if FAULTY_XNNPACK else {}
    return Compute(device.platform, jnp.bfloat16 if half else jnp.float32, ampere and half, flags)


def _use_compilation_cache() -> None:
    """A folder that the user gave JAX wins over ours."""
    # Only process 0 writes it. On a disk of its own, it would skip what the others compile with it.
    if jax.config.jax_compilation_cache_dir is None and cluster.size() == 1:
        folder = platformdirs.user_cache_path("flax-zoo") / "compiled"
        compilation_cache.set_cache_dir(str(folder))
        compilation_cache.reset_cache()  # JAX decides at its first compilation, which may be past
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
