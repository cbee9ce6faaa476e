"""Parts that models are made of. Each works alone, in any JAX program."""
