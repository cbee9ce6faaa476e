"""The `zoo` command: flags in, tables out. JAX is imported only by the commands that need it."""

import gc
import logging
import os
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from zoo.console import say, shout
from zoo.errors import Failure, Interrupted, Refusal, is_lost_contact, is_out_of_memory, unknown

HELP = """\
usage: zoo COMMAND [OPTIONS]

The landmark models of deep learning, in Flax.

  train --model NAME   train a model, or resume its run
  prepare TEXT...      tokenise a large corpus once
  list                 show the models and their presets
  eval RUN             measure a run on its held-out data, or on other data
  predict RUN INPUT... label new images, rows or texts
  embed RUN INPUT...   write their codes to a .npy file
  nearest RUN WORD...  show the nearest words, or solve an analogy
  sample RUN           generate from a run
  export RUN           write safetensors or StableHLO
  compare RUN...       set runs side by side
  reproduce [MODEL...] train the runs behind the published results, and compare

`zoo COMMAND --help` lists a command's options, and `zoo --version` gives the version."""

LESS_MEMORY = {
    "sample": "a smaller --count",
    "train": "a smaller --batch-size or model, --accumulate, --fsdp or a transformer's --remat. "
    "--dry-run shows what each needs",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Runs one command as the whole life of this process."""
    # Imports and tracing make many objects and little garbage: collecting less saves 0.2 s.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):  # generated text may not fit the terminal's encoding
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _quieten_orbax()
    try:
        code = run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has gone, as `head` does
        code = 1
    except Exception:  # Python's own exit would wait for the other processes, and they for this
        traceback.print_exc()
        code = 1
    if "zoo.cluster" in sys.modules:
        sys.modules["zoo.cluster"].leave()
    # Every file is closed by now. Dismantling JAX would take 0.3 s, and would wait for a
    # compilation or a save that a second Ctrl-C has abandoned.
    os._exit(code)


def _quieten_orbax() -> None:
    """When a save or a restore fails, Orbax prints a traceback per array. We report it once."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)

    def show(unraisable: Any) -> None:
        # From Python 3.14 on, only the message names the object.
        about = f"{unraisable.err_msg} {unraisable.object!r}"
        abandoned = "<coroutine " in about or "BaseEventLoop.__del__" in about
        if not (abandoned or str(unraisable.exc_value) == "Event loop is closed"):
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = show


def run(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit code."""
    started = time.perf_counter()
    if not arguments or arguments[0] in ("-h", "--help"):
        print(HELP)
        return 0
    name, *rest = arguments
    if name == "--version":
        from importlib import metadata

        print(f"flax-zoo {metadata.version('flax-zoo')}")
        return 0
    try:
        if name == "train":
            from zoo.cli.train import train

            train(rest, started)
        else:
            from zoo.cli.commands import COMMANDS, dispatch

            if name not in COMMANDS:
                raise unknown("command", name, ["train", *COMMANDS])
            dispatch(name, rest)
    except SystemExit as done:  # the flag parser has printed its help or its complaint
        return int(done.code or 0)
    except (Refusal, Failure) as error:
        shout(f"Error: {error}")
        return 2 if isinstance(error, Refusal) else 1
    except Interrupted as interruption:
        say(str(interruption))
        return 128 + interruption.signal
    except KeyboardInterrupt:
        say("Stopped.")
        return 130
    except (MemoryError, RuntimeError, ValueError) as error:
        detail = str(error).partition("\n")[0]
        if is_out_of_memory(error):
            shout(
                f"Error: Out of memory. Try {LESS_MEMORY.get(name, 'a smaller model')}.\n{detail}"
            )
        elif is_lost_contact(error):
            shout(f"Error: Lost contact with another process. Start all again to resume.\n{detail}")
        else:
            raise
        return 1
    return 0
