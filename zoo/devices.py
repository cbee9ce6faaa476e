"""Where a run computes: the devices, their mesh, the precision and the compiler's settings."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from zoo.errors import Refusal
from zoo.recipe import Compute, Tree

Platform = Literal["auto", "cpu", "gpu", "tpu"]
Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Placement:
    """Data parallelism: every device holds the whole state and a part of each batch."""

    mesh: Mesh
    compute: Compute
    available: int  # devices that could have been used

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_example(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("data"))

    def abstract(self, tree: Tree) -> Tree:
        """The shapes of `tree`, replicated: enough to compile for it or to restore it."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.replicated), tree
        )

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        options = {"in_shardings": self.replicated, "out_shardings": self.replicated, **options}
        return self.compute.jit(function, **options)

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
        if used < self.available:
            text += f" of {self.available}, as many as divide the batch"
        return f"{text}, {np.dtype(self.compute.dtype).name}"


def place(
    batch_size: int,
    *,
    platform: Platform = "auto",
    precision: Precision = "auto",
    deterministic: bool = False,
    use_all: bool = False,
) -> Placement:
    """Takes as many local devices as divide the batch. With `use_all`, refuses to leave any."""
    _use_compilation_cache()
    try:
        devices = jax.local_devices(backend=None if platform == "auto" else platform)
    except RuntimeError as error:
        extra = "tpu" if platform == "tpu" else "cuda"
        raise Refusal(
            f"JAX cannot use --device {platform}: {error}\n"
            f'Install its build of JAX with `pip install ".[{extra}]"`, or use --device cpu.'
        ) from None
    total = len(devices)
    if use_all and batch_size % total:
        nearest = sorted({max(1, batch_size // total) * total, (batch_size // total + 1) * total})
        raise Refusal(
            f"--batch-size {batch_size} does not divide among {total} devices. "
            f"Use {' or '.join(map(str, nearest))}."
        )
    used = max(count for count in range(1, total + 1) if batch_size % count == 0)
    mesh = Mesh(np.array(devices[:used]), ("data",))
    return Placement(mesh, compute_on(devices[0], precision, deterministic), total)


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
    return Compute(device.platform, jnp.bfloat16 if half else jnp.float32, ampere and half, flags)


def _use_compilation_cache() -> None:
    """A folder that the user gave JAX wins over ours."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("flax-zoo") / "compiled"
        compilation_cache.set_cache_dir(str(folder))
        compilation_cache.reset_cache()  # JAX decides at its first compilation, which may be past
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
