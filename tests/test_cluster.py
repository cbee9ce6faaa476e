"""Two processes of two devices each. Every model's first steps are in the shared suite."""

import json
import signal
import sys
from pathlib import Path

import pytest

import zoo
from tests import hosts, toy
from tests.helpers import python, saved_steps, stripes, wait_for_step
from zoo.data.offline import python_docs

pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives there"),
]


def test_a_sharded_streamed_run_is_preempted_and_ends_as_one_process():
    Path("docs.txt").write_text(python_docs().text[:100_000], "utf-8")
    zoo.prepare("docs.txt", to="tokens", vocab_size=300)
    options = {"preset": "tiny", "data": "tokens", "steps": 300, "log_every": 10, "save_every": 20}
    unbroken = zoo.train("transformer", out="unbroken", **options)

    flags = zoo.options.words(options | {"fsdp": 4, "stream": True, "out": "run"})
    pod = hosts.training("--model", "transformer", *flags)
    wait_for_step("run", 20, pod)
    pod.processes[1].send_signal(signal.SIGTERM)
    leader, other = pod.finish()
    assert (leader.returncode, other.returncode) == (143, 143), leader.stderr + other.stderr
    assert "4 cpu devices in 2 processes, the state in 4 shards" in leader.stderr
    assert f"Stopped and saved at step {saved_steps('run')[-1]}." in leader.stderr
    assert "Run folder" not in other.stderr

    resumed = zoo.train("transformer", out="run", **options)
    assert [row["step"] for row in resumed.history] == list(range(10, 301, 10))
    assert resumed.metrics == pytest.approx(unbroken.metrics, rel=1e-3)


def test_hosts_read_their_own_share_and_refuse_together():
    code = """
import json, numpy as np, pytest
from tests import toy
from tests.helpers import stripes
from zoo.training.feed import Streamed

me, data = JOIN["process_id"], {"train": stripes(64), "val": stripes(1)}
def refused(message, **options):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(toy, **{"data": data, "out": "refused", **options}, **JOIN)

refused("does not divide among 4 devices. Use 4 or 8", batch_size=6)
refused("--fsdp 3 does not divide .* 1, 2, 4", fsdp=3)
refused("Process 1 was given another run .* --seed is 1 and not 0", seed=me)
refused("There is no file or folder nowhere/x", data=[data, "nowhere/x"][me])
zoo.training.job.SHARING_SECONDS = 0
refused("do not share the folder", out=f"disk-{me}")

read, usual = {}, Streamed._read
def watched(feed, step):
    read[step] = (batch := usual(feed, step))["image"].sum((1, 2, 3)).tolist()
    return batch
Streamed._read = watched
zoo.training.loop.SAVE_SECONDS = [600, 0][me]  # one host's clock makes both save
run = zoo.train(toy, data=data, out="run", stream=True, steps=9, eval_every=9, keep=9, **JOIN)
print("\\n" + json.dumps([read[0] + read[1], run.metrics]))
"""
    outputs = [json.loads(one.stdout.splitlines()[-1]) for one in hosts.script(code).succeed()]
    (first, metrics), (second, same) = outputs
    assert len(first) == len(second) == 32
    assert sorted(first + second) == sorted(stripes(64)[0].sum((1, 2, 3)).tolist())
    data = {"train": stripes(64), "val": stripes(1)}  # three devices get only padding
    assert metrics == same == zoo.train(toy, data=data, steps=9, eval_every=9).metrics
    assert len(saved_steps("run")) > 2
    assert len(list(Path("run/tensorboard").iterdir())) == 1


def test_a_process_that_waits_alone_says_for_what():
    lonely = [hosts.training("--model", "mlp", only=[i], timeout=10) for i in (0, 1)]
    for pod in lonely:
        [done] = pod.finish(60)
        assert done.returncode == 1
        assert f"Waited 10 s for all 2 processes to meet at {pod.address}" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator": "127.0.0.1:9"}, "Give all three"),
        ({"coordinator": "127.0.0.1", "processes": 2, "process_id": 0}, "must be HOST:PORT"),
        ({"coordinator": "127.0.0.1:9", "processes": 2, "process_id": 2}, "counts from 0"),
    ],
)
def test_bad_ways_to_join_are_refused(options, message):
    with pytest.raises(zoo.Refusal, match=message):
        zoo.train(toy, **options)


def test_only_distributed_lets_jax_look_for_a_cluster(monkeypatch):
    calls = []

    def initialize(*arguments, cluster_detection_method, **_):
        calls.append((*arguments, cluster_detection_method))
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr("jax.distributed.initialize", initialize)
    zoo.train(toy, steps=2)
    for options in (
        {"distributed": True},
        {"coordinator": "127.0.0.1:9", "processes": 2, "process_id": 1},
    ):
        with pytest.raises(zoo.Refusal, match="found no TPU pod"):
            zoo.train(toy, **options)
    assert calls == [(None, None, None, None), ("127.0.0.1:9", 2, 1, "deactivate")]


def test_importing_everything_starts_no_backend():
    code = "import zoo.training.estimate, zoo.cli.train, zoo.models as m\n"
    python(code + "[m.find(name) for name in m.list_models()]", JAX_PLATFORMS="none")
