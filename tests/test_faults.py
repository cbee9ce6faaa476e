"""Runs that are killed again and again end on the bits of one that never was.

`pytest -m thorough` deals over a hundred signals. A handful of them run every time.
"""

import random
import signal
import sys
import time
from pathlib import Path

import pytest

from tests import hosts
from tests.helpers import bits, saved_steps, wait_for_step

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

SILENCE = 5  # seconds, after which a process counts as dead


def start(flags, out, count, **options):
    # It spends much of its time saving, so that is where many signals land.
    common = "--preset", "tiny", "--save-every", 5, "--log-every", 7, "--out", out
    return hosts.training(*flags.split(), *common, count=count, timeout=5 * SILENCE, **options)


def latest(folder):
    return max(saved_steps(folder), default=0) if Path(folder, "state").exists() else 0


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("flags", "count", "steps", "signals"),
    [
        ("--model mlp --fsdp 2", 2, 120, 2),
        thorough("--model mlp --fsdp 4 --stream", 2, 600, 16),
        thorough("--model dae --fsdp 2", 2, 600, 16),
        thorough("--model transformer --fsdp 4 --stream --accumulate 2", 2, 600, 16),
        thorough("--model dae --stream", 1, 900, 24),
        thorough("--model convnet", 1, 600, 16),
        thorough("--model gsn", 1, 600, 16),
    ],
)
def test_signals_at_random_moments_change_no_bit(flags, count, steps, signals):
    flags, chance, in_saves = f"{flags} --steps {steps}", random.Random(flags), 0
    start(flags, "unbroken", count).succeed()
    for i in range(signals):
        pod = start(flags, "run", count)
        if starting := i % 8 == 7:
            time.sleep(chance.uniform(0.5, 4))
        else:
            wait_for_step("run", max(latest("run") + 1, i * steps * 3 // (4 * signals)), pod)
            time.sleep(chance.uniform(0, 0.15))
        number = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)[i % 3]
        assert pod.running
        in_saves += any(Path("run/state").glob("*tmp*"))
        chance.choice(pod.processes).send_signal(number)
        done = pod.finish(5 * SILENCE + 30)
        messages = "\n".join(one.stderr for one in done)
        assert all(one.returncode for one in done), messages
        assert "damaged" not in messages
        if number == signal.SIGTERM and not starting:
            assert {one.returncode for one in done} == {143}, messages
            assert f"Stopped and saved at step {latest('run'):,}." in messages
    start(flags, "run", count).succeed()
    assert bits("run") == bits("unbroken")
    print(f"{signals} signals, {in_saves} of them during a save")


def fill_one_disk(flags):
    """A limit on file size, below that of a checkpoint's shards, stands in for a full disk."""
    limited = 'case "$*" in *"--process-id 1"*) ulimit -f 20;; esac; exec "$@"'
    leader, full = start(flags, "run", 2, launcher=["sh", "-c", limited, "sh"]).finish(120)
    assert leader.returncode != 0
    assert (full.returncode, "Could not save a checkpoint" in full.stderr) == (1, True), full.stderr


def test_a_save_that_fails_on_one_host_ends_both():
    fill_one_disk("--model mlp --fsdp 4")
    assert saved_steps("run") == []


@pytest.mark.thorough
def test_two_hosts_survive_a_rival_a_full_disk_and_a_flipped_bit():
    flags = "--model mlp --fsdp 4 --steps 1500"
    start(flags, "unbroken", 2).succeed()
    pod = start(flags, "run", 2)
    wait_for_step("run", 10, pod)
    for rival in start(flags, "run", 2).finish():
        assert rival.returncode == 2
        assert "Another process is training in run" in rival.stderr
    pod.processes[0].terminate()
    assert {one.returncode for one in pod.finish()} == {143}

    before = saved_steps("run")
    fill_one_disk(flags)
    assert saved_steps("run") == before

    shards = Path(f"run/state/{before[-1]}/state/ocdbt.process_1/d")
    file = max(shards.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 4
    file.write_bytes(content)
    leader, _ = start(flags, "run", 2).succeed()
    assert f"Using the checkpoint of step {before[-2]}." in leader.stderr
    assert bits("run") == bits("unbroken")
