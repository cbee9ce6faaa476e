"""Real processes that meet on loopback. Nothing here lets JAX look for a cluster."""

import os
import socket
import subprocess
import sys
import tempfile

from tests.helpers import ROOT, TRAIN_PY


class Hosts:
    """Starts `command` once for each process, with the flags that join them."""

    def __init__(self, *command, count=2, devices=2, only=None, timeout=120, launcher=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.processes, self._streams = [], []
        for i in range(count) if only is None else only:
            flags = ["--coordinator", self.address, "--processes", count, "--process-id", i]
            flags = [*flags, "--cluster-timeout", timeout] if count > 1 else []
            out, err = (tempfile.TemporaryFile("w+") for _ in range(2))  # noqa: SIM115
            environment = {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": str(devices)}
            words = map(str, [*launcher, *command, *flags])
            process = subprocess.Popen(
                [*words], stdout=out, stderr=err, env=os.environ | environment
            )
            self.processes.append(process)
            self._streams.append((out, err))

    @property
    def running(self):
        return all(process.poll() is None for process in self.processes)

    def finish(self, seconds=600):
        """Each one's exit code, output and messages."""
        try:
            codes = [process.wait(seconds) for process in self.processes]
        finally:
            for process in self.processes:
                process.kill()
        texts = [[_drain(stream) for stream in pair] for pair in self._streams]
        return [subprocess.CompletedProcess([], c, *t) for c, t in zip(codes, texts, strict=True)]

    def succeed(self):
        done = self.finish()
        assert not any(one.returncode for one in done), "\n".join(one.stderr for one in done)
        return done


def _drain(stream):
    with stream:
        stream.seek(0)
        return stream.read()


def training(*flags, **options):
    return Hosts(*TRAIN_PY, *flags, **options)


JOINING = """
import sys, zoo
JOIN = dict(coordinator=sys.argv[2], processes=int(sys.argv[4]), process_id=int(sys.argv[6]))
"""


def script(code, **options):
    """`code` may pass `**JOIN` to `zoo.train`."""
    return Hosts(sys.executable, "-c", JOINING + code, **options)
