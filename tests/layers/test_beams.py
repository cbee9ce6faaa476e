import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zoo.layers.beams import beam_search

END, LENGTH = 0, 4


def language(seed):
    """ln p of three tokens, given the two before."""
    return np.log(np.random.RandomState(seed).dirichlet([1, 2, 2], (3, 3)).astype(np.float32))


@jax.jit(static_argnums=1)
def search(table, beams):
    def step(before, last):
        return last, table[before, last]

    return beam_search(step, jnp.ones(1, jnp.int32), 1, END, LENGTH, beams)


@pytest.mark.parametrize("seed", range(12))
def test_one_beam_is_greedy_and_many_are_exhaustive(seed):
    table, greedy = language(seed), [1, 1]
    for _ in range(LENGTH):
        greedy.append(table[greedy[-2], greedy[-1]].argmax() if greedy[-1] != END else END)
    assert search(table, 1).tolist() == greedy[2:]

    def per_token(words):
        tokens = [1, 1, *words, END][: 2 + LENGTH]
        return np.mean(
            [table[triple] for triple in zip(tokens, tokens[1:], tokens[2:], strict=False)]
        )

    every = [x for n in range(LENGTH + 1) for x in itertools.product([1, 2], repeat=n)]
    best = max(every, key=per_token)
    assert search(table, 32).tolist() == [*best, *[END] * (LENGTH - len(best))]
