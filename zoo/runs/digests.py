"""Checksums for checkpoints. Orbax keeps none, and restores a flipped bit without a word."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from zoo import cluster
from zoo.recipe import Tree

Manifest = dict[str, tuple[str, str]]  # an array's path: its type and shape, its SHA-256


def manifests(trees: Mapping[Any, Tree]) -> dict[Any, Manifest]:
    """Raises FloatingPointError, with the array's path, rather than vouch for a NaN or infinity."""
    found = _digests(trees)
    if spoiled := [name for name, (_, is_finite) in found.items() if not is_finite]:
        raise FloatingPointError(spoiled[0].partition("/")[2])
    return {
        item: {name: (_type(leaf), found[f"{item}/{name}"][0]) for name, leaf in _leaves(tree)}
        for item, tree in trees.items()
    }


def altered(stored: Manifest, tree: Tree) -> list[str]:
    """The arrays whose values in `tree` are not the stored ones."""
    found = {name: digest for name, (digest, _) in _digests(tree).items()}
    return [name for name, (_, digest) in stored.items() if found.get(name) != digest]


def is_global(tree: Tree) -> bool:
    """Whether other hosts hold `tree` too, so that all of them must ask for its digests."""
    shardings = (getattr(leaf, "sharding", None) for leaf in jax.tree.leaves(tree))
    return any(sharding and not sharding.is_fully_addressable for sharding in shardings)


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


def _digests(tree: Tree) -> dict[str, tuple[str, bool]]:
    """Each array's digest, and whether it is finite. The hosts take turns, an array at a time."""
    shared, known, found = is_global(tree), dict[int, str](), {}
    leaves = list(_leaves(tree))
    for turn, (name, leaf) in enumerate(leaves):
        if known.setdefault(id(leaf), name) != name:  # the weights are mostly the state's arrays
            continue
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        array = jax.block_until_ready(cluster.whole(jax.random.key_data(leaf) if is_key else leaf))
        if not shared or turn % cluster.size() == cluster.rank():
            values = np.asarray(array, order="C")
            digest = hashlib.sha256(values.ravel().view(np.uint8).data).hexdigest()
            found[name] = digest, bool(np.isfinite(values).all())
    for theirs in cluster.gather(found) if shared else ():
        found |= theirs
    return {name: found[known[id(leaf)]] for name, leaf in leaves}
