"""Many processes that run one command: joining them, and keeping them in step.

Every process runs the same code, and the first, the leader, also writes the files. Unless `join`
connected them there is just one, and nothing here waits or touches a network.
"""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import jax
import msgspec
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec

from zoo import console
from zoo.errors import Failure, Refusal

LEAVING_SECONDS = 5  # that a process waits for the others to end with it
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+")


@dataclass(frozen=True)
class ClusterOptions:
    distributed: bool = False
    """Join the other processes of this TPU pod, Slurm job or MPI job, which JAX discovers."""
    coordinator: str | None = None
    """Or name the HOST:PORT at which process 0 awaits the others."""
    processes: Annotated[int, msgspec.Meta(ge=1, le=2**20)] | None = None
    """With --coordinator: how many processes there are."""
    process_id: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """With --coordinator: which one this is, from 0."""
    cluster_timeout: Annotated[int, msgspec.Meta(ge=10, le=86_400)] = 300
    """Seconds to wait for all to join. One that is silent for a fifth of that ends the others."""


def join(options: ClusterOptions) -> None:
    """Connects to the other processes if `options` ask for it. It must precede any use of JAX."""
    address, count, own = options.coordinator, options.processes, options.process_id
    given = [value is not None for value in (address, count, own)]
    if not (options.distributed or any(given)) or jax.distributed.is_initialized():
        return
    if not (options.distributed or all(given)):
        raise Refusal("--coordinator, --processes and --process-id go together. Give all three.")
    host, _, port = (address or "").rpartition(":")
    if address is not None and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise Refusal(f"--coordinator must be HOST:PORT, unlike {address!r}.")
    if count is not None and own is not None and own >= count:
        raise Refusal(f"--process-id counts from 0, so with {count} processes it cannot be {own}.")
    if jax.__version_info__ < (0, 10):
        raise Refusal(f"Several processes need JAX 0.10 or later, and this is {jax.__version__}.")

    awaited = f"all {count} processes" if count else "the other processes"
    awaited += f" to meet at {address}" if address else ""
    console.say(f"Waiting up to {options.cluster_timeout} s for {awaited}.")
    # JAX's own handler would swallow SIGTERM, and its sync point needs a call at every step.
    jax.config.update("jax_enable_preemption_service", False)
    silence = max(5, options.cluster_timeout // 5)
    try:
        with _deadline(options.cluster_timeout, awaited):
            jax.distributed.initialize(
                address,
                count,
                own,
                cluster_detection_method=None if options.distributed else "deactivate",
                initialization_timeout=2 * options.cluster_timeout,
                heartbeat_timeout_seconds=silence,
                shutdown_timeout_seconds=silence + LEAVING_SECONDS,
                coordinator_bind_address=address if _LOOPBACK.fullmatch(address or "") else None,
            )
    except ValueError as error:
        raise Refusal(
            f"JAX found no TPU pod, Slurm job or MPI job: {error} "
            "Give --coordinator, --processes and --process-id, or leave out --distributed."
        ) from None
    except RuntimeError as error:
        raise Refusal(f"Cannot join the other processes: {error}") from None
    console.mute(not is_leader())
    gather(None)  # the first collective gives up soon on a late host, as one that reads long is


@contextlib.contextmanager
def _deadline(seconds: int, awaited: str) -> Iterator[None]:
    """At its own deadline JAX aborts the process with a stack dump. This comes first."""

    def give_up() -> None:
        console.shout(
            f"Error: Waited {seconds} s for {awaited}. Start the same command on every host, "
            "and check that each can reach that port. --cluster-timeout waits longer."
        )
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def leave() -> None:
    """Before a hard exit: the leader's would abort the others while they print their results."""
    farewell = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    farewell.start()
    farewell.join(LEAVING_SECONDS)  # after a failure of its own, nobody else is leaving


def size() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def rank() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def is_leader() -> bool:
    return rank() == 0


def gather(value: Any) -> list[Any]:
    """Every process's `value`, which is plain data, in every process."""
    if size() == 1:
        return [value]
    packed = np.frombuffer(msgspec.msgpack.encode(value), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(packed)))
    rows = multihost_utils.process_allgather(np.resize(packed, _padded(int(lengths.max()))))
    return [msgspec.msgpack.decode(row[:n].tobytes()) for row, n in zip(rows, lengths, strict=True)]


def from_leader(value: Any) -> Any:
    """The leader's `value`, which is plain data, in every process."""
    if size() == 1:
        return value
    packed = np.frombuffer(msgspec.msgpack.encode(value), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(packed))))
    row = multihost_utils.broadcast_one_to_all(np.resize(packed, _padded(length)))
    return msgspec.msgpack.decode(row[:length].astype(np.uint8).tobytes())


def _padded(length: int) -> int:
    return max(256, 2 ** length.bit_length())  # so that few shapes compile


def together[Value](work: Callable[[], Value]) -> Value:
    """`work` must wait for no other process. If it is refused or fails in one, so do all."""
    if size() == 1:
        return work()
    try:
        value = work()
    except (Refusal, Failure, OSError) as error:
        gather([isinstance(error, Refusal), str(error)])
        raise
    for number, problem in enumerate(gather(None)):
        if problem:
            raise (Refusal if problem[0] else Failure)(f"Process {number} reports: {problem[1]}")
    return value


def by_leader(work: Callable[[], Any]) -> Any:
    """The others wait for it, and get None."""
    return together(work if is_leader() else lambda: None)


def highest(values: np.ndarray) -> Any:
    """The maximum of each of `values` over the processes. Only reading the result waits for it."""
    by_device, maximum = _maximum()
    local = np.tile(values.astype(np.int32), (jax.local_device_count(), 1))
    return maximum(jax.make_array_from_process_local_data(by_device, local))


@functools.cache
def _maximum() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("all",))
    by_device, replicated = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["all"], []))
    return by_device, jax.jit(lambda rows: rows.max(0), out_shardings=replicated)


def whole(array: Any) -> Any:
    """`array` in a form that NumPy can read. If other hosts hold parts of it, all must ask."""
    if not isinstance(array, jax.Array) or array.is_fully_addressable or array.is_fully_replicated:
        return array
    return jax.device_put(array, array.sharding.update(spec=PartitionSpec()))  # type: ignore[attr-defined]
