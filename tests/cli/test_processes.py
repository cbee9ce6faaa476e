"""Real processes, real signals and real write errors."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import TRAIN_PY, bits, python, saved_steps

pytestmark = [
    pytest.mark.xdist_group("processes"),
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits"),
]

# It spends most of its time saving, so that is where most kills land.
COMMAND = [
    *TRAIN_PY,
    "--model",
    "convnet",
    "--preset",
    "tiny",
    "--steps",
    "200",
    "--save-every",
    "4",
]


def finish(out, command=COMMAND, **options):
    arguments = [*command, "--out", str(out)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)


def start_and_wait_for(step):
    process = subprocess.Popen([*COMMAND, "--out", "run"], stderr=subprocess.PIPE, text=True)
    deadline = time.monotonic() + 300
    while not (Path("run/state").exists() and max(saved_steps("run"), default=0) >= step):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return process


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    done = finish(out)
    assert done.returncode == 0, done.stderr
    return bits(out)


def test_killed_and_stopped_runs_end_on_the_bits_of_an_unbroken_one(unbroken):
    moments = random.Random(0)
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL]
    for i, number in enumerate(signals):
        process = start_and_wait_for(20 + 25 * i)
        time.sleep(moments.uniform(0, 0.05))
        process.send_signal(number)
        _, messages = process.communicate(timeout=120)
        assert "Traceback" not in messages
        assert "damaged" not in messages
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert f"Stopped and saved at step {saved_steps('run')[-1]}." in messages
            assert "zoo train --model convnet" in messages
    assert finish("run").returncode == 0
    assert bits("run") == unbroken


def test_a_second_ctrl_c_loses_no_checkpoint(unbroken):
    process = start_and_wait_for(20)
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
    _, messages = process.communicate(timeout=120)
    assert process.returncode == 130, messages
    assert "Traceback" not in messages
    assert "Resuming" in finish("run").stderr
    assert bits("run") == unbroken


def test_a_half_made_event_loop_is_dropped_in_silence_but_other_faults_show():
    done = python(
        "import asyncio, zoo.cli\n"
        "zoo.cli._quieten_orbax()\n"
        "object.__new__(asyncio.SelectorEventLoop)\n"
        "type('Other', (), {'__del__': lambda _: 1 / 0})()"
    )
    assert done.stderr.count("Traceback") == 1
    assert "ZeroDivisionError" in done.stderr


def test_ctrl_c_saves_even_if_it_also_ended_the_reader_of_the_progress():
    process = start_and_wait_for(20)  # as with `2>&1 | tee log`
    process.stderr.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    last_line = Path("run/metrics.jsonl").read_text().splitlines()[-1]
    assert saved_steps("run")[-1] >= json.loads(last_line)["step"]


def test_a_save_that_fails_is_reported_and_the_run_recovers(unbroken):
    """A limit on file size stands in for a full disk. It is below a checkpoint's size."""
    process = start_and_wait_for(20)
    process.terminate()
    process.communicate(timeout=120)
    before = saved_steps("run")
    done = finish("run", ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", *COMMAND])
    assert done.returncode == 1
    assert "Could not save a checkpoint in run" in done.stderr
    assert "Traceback" not in done.stderr
    assert saved_steps("run") == before
    assert finish("run").returncode == 0
    assert bits("run") == unbroken
