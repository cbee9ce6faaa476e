"""gs:// paths, through the real clients and a stand-in for the service."""

import sys
from pathlib import Path

import pytest

import zoo
from tests import bucket, hosts
from tests.helpers import python
from zoo.data.offline import python_docs


@pytest.fixture
def store(monkeypatch, tmp_path):
    with bucket.serving() as (store, environment):
        for name, value in (environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
            monkeypatch.setenv(name, value)
        store.put("text/a.txt", python_docs().text[:30_000].encode())
        yield store


def test_data_and_a_whole_run_live_in_a_bucket(store):
    code = """
import gcsfs, pytest, zoo
from etils import epath
from tests.helpers import train_until
from zoo.runs.folder import measured

zoo.prepare("gs://bucket/text/*.txt", to="gs://bucket/tokens", vocab_size=300)
options = dict(preset="tiny", data="gs://bucket/tokens", steps=12, save_every=4, eval_every=12)
local = zoo.train("transformer", out="local", **options)
train_until(9, "transformer", out="gs://bucket/run", **options)
epath.Path("gs://bucket/run/state/9/commit_success.txt").unlink()  # as if killed in mid-save
zoo.train("transformer", out="gs://bucket/run", **options)
run = zoo.load("gs://bucket/run")
assert list(map(measured, run.history)) == list(map(measured, local.history))
assert run.evaluate() == run.metrics == local.metrics
assert zoo.compare("gs://bucket/run", "local")[0]["group"]["count"] == 2

zoo.load_data("gs://bucket/text")
another = gcsfs.GCSFileSystem(skip_instance_cache=True)
another.rm_file("bucket/text/a.txt")
with another.open("bucket/text/b.txt", "w") as file:
    file.write("ab" * 999)
assert set(zoo.load_data("gs://bucket/text")["train"]["tokens"]) == {0, 1}
with pytest.raises(zoo.Refusal, match="no file or folder gs://bucket/nothing"):
    zoo.load_data("gs://bucket/nothing")
"""
    said = python(code).stderr
    assert "Resuming from step 8." in said
    assert "damaged" not in said
    names = {name.removeprefix("run/") for name in store.objects if name.startswith("run/")}
    assert {name.split("/")[1] for name in names if name.startswith("state/")} == {"8", "12"}
    assert {"report.html", "figures/curves.png"} <= names
    assert any(name.startswith("tensorboard/") for name in names)
    assert {path.name for path in Path().iterdir()} <= {"local", "cache"}


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no CPU collectives there")
def test_two_hosts_share_a_bucket(store):
    flags = (
        "--model transformer --preset tiny --fsdp 4 --data gs://bucket/text --out gs://bucket/run"
    )
    hosts.training(*flags.split(), "--steps", 5).succeed()
    leader, _ = hosts.training(*flags.split(), "--steps", 9).succeed()
    assert "Resuming from step 5." in leader.stderr
    assert "run/result.json" in store.objects


@pytest.mark.parametrize("flag", ["data", "out"])
def test_a_web_address_is_no_path(flag):
    with pytest.raises(zoo.Refusal, match="A remote path starts with gs://"):
        zoo.train("mlp", **{flag: "http://127.0.0.1:9/a"})
    assert not any(Path().iterdir())
