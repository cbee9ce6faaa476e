import types

import jax.numpy as jnp
import pytest

import zoo
from tests import toy
from tests.helpers import bits, python
from zoo.devices import compute_on


@pytest.mark.parametrize(
    ("platform", "capability", "precision", "dtype", "fused"),
    [
        ("cpu", None, "auto", jnp.float32, False),
        ("cpu", None, "bfloat16", jnp.bfloat16, False),
        ("gpu", "7.5", "auto", jnp.float32, False),  # a T4
        ("gpu", "8.0", "auto", jnp.bfloat16, True),
        ("gpu", "12.0", "auto", jnp.bfloat16, True),
        ("gpu", "9.0", "float32", jnp.float32, False),
        ("gpu", "gfx90a", "auto", jnp.float32, False),
        ("tpu", None, "auto", jnp.bfloat16, False),
    ],
)
def test_bfloat16_where_the_device_has_it(platform, capability, precision, dtype, fused):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability)
    compute = compute_on(device, precision)
    assert (compute.dtype, compute.fused_attention) == (dtype, fused)


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_float32_on_an_accelerator_means_unrounded_products(precision):
    compute = compute_on(types.SimpleNamespace(platform="tpu"), precision)
    program = compute.jit(lambda x: x @ x).lower(jnp.ones((2, 2))).as_text()
    assert ("HIGHEST" in program) == (precision == "float32")


def test_a_batch_is_really_divided_among_the_devices():
    code = """
import pytest, zoo
from zoo.training.plan import make_plan
from zoo.training.feed import feed_for
from zoo.training.programs import Programs

with pytest.raises(zoo.Refusal, match="--batch-size 32 does not divide among 3 .* 30 or 33"):
    zoo.train("convnet", batch_size=32)
plan = make_plan("convnet", "tiny", {})
assert str(plan.placement).startswith("2 cpu devices of 3"), plan.placement
program = Programs([plan], feed_for([plan]), 0, None, starting=True).wait().as_text()
assert "f32[16,28,28,1]" in program and "f32[32,28,28,1]" not in program
assert "all-reduce" in program
"""
    python(code, JAX_NUM_CPU_DEVICES="3")


def test_the_compilation_cache_is_on_by_default(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    code = (
        "import jax, zoo; from tests import toy\n"
        "jax.numpy.ones(3) + 1\n"  # as in a notebook, where JAX has compiled before
        "zoo.train(toy, steps=2)"
    )
    python(code, XDG_CACHE_HOME=str(tmp_path / "home"), HOME=str(tmp_path / "home"))
    assert any((tmp_path / "home").rglob("compiled/*advance*"))


def test_the_deterministic_mode_is_an_option_that_xla_knows():
    zoo.train(toy, steps=4, out="one", deterministic=True)
    zoo.train(toy, steps=4, out="other")
    assert bits("one") == bits("other")


def test_importing_the_package_does_not_import_jax():
    python("import sys, zoo, zoo.cli; zoo.cli.run(['--help']); assert 'jax' not in sys.modules")
