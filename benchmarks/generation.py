"""Either side of the `generate` race. Prints the seconds to a first text, of a second, and it.

python generation.py zoo|transformers
"""

import sys
import time
from collections.abc import Callable

MODEL, PROMPT, TOKENS = "openai-community/gpt2", "The history of the steam engine", 200


def ours() -> Callable[[], str]:
    import zoo

    model = zoo.load(f"hf:{MODEL}")
    return lambda: model.sample(prompt=PROMPT, length=TOKENS, temperature=0)[0]


def theirs() -> Callable[[], str]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def generate() -> str:
        prompt = tokenizer(PROMPT, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)
        return tokenizer.decode(tokens[0])

    return generate


if __name__ == "__main__":
    began = time.perf_counter()
    generate = {"zoo": ours, "transformers": theirs}[sys.argv[1]]()
    generate()
    first = time.perf_counter()
    text = generate()
    print(first - began, time.perf_counter() - first, repr(text))
