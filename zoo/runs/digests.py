"""Checksums for checkpoints. Orbax keeps none, and restores a flipped bit without a word."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from zoo.recipe import Tree

Manifest = dict[str, tuple[str, str]]  # an array's path: its type and shape, its SHA-256


def manifest(tree: Tree) -> Manifest:
    """Raises FloatingPointError, with the array's path, rather than vouch for a NaN or infinity."""
    entries = {}
    for name, leaf in _leaves(tree):
        values = _on_host(leaf)
        if not np.isfinite(values).all():
            raise FloatingPointError(name)
        entries[name] = _type(leaf), _digest(values)
    return entries


def altered(stored: Manifest, tree: Tree) -> list[str]:
    """The arrays whose values in `tree` are not the stored ones."""
    found = {name: _digest(_on_host(leaf)) for name, leaf in _leaves(tree)}
    return [name for name, (_, digest) in stored.items() if found.get(name) != digest]


def misfits(stored: Manifest, target: Tree) -> list[str]:
    """The arrays that are missing, surplus, or of another shape or type than `target` needs."""
    has = {name: kind for name, (kind, _) in stored.items()}
    needs = {name: _type(leaf) for name, leaf in _leaves(target)}
    return [
        f"{name}: stored {has.get(name, 'nothing')}, needed {needs.get(name, 'nothing')}"
        for name in sorted(has.keys() | needs.keys())
        if has.get(name) != needs.get(name)
    ]


def seal(note: Any) -> dict[str, Any]:
    """JSON data beside its own digest."""
    text = json.dumps(note, sort_keys=True)
    return {"note": json.loads(text), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def _leaves(tree: Tree) -> Iterator[tuple[str, Any]]:
    for path, leaf in jax.tree.leaves_with_path(tree):
        yield jax.tree_util.keystr(path, simple=True, separator="/"), leaf


def _type(leaf: Any) -> str:
    return f"{leaf.dtype}{list(leaf.shape)}"


def _on_host(leaf: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.array(jax.random.key_data(leaf) if is_key else leaf, order="C")


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.ravel().view(np.uint8).data).hexdigest()
