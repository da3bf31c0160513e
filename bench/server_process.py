"""Starts `thinbit serve` on a free port of this machine, for benchmarks and tests."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing happened for {seconds} s")
        time.sleep(0.01)
    return result


def split_arguments() -> tuple[list[str], list[str]]:
    """The script's own arguments, and those after `--`, which are the server's."""
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]


class Server:
    def __init__(self, program: str, *flags: object, env: Mapping[str, str] | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program, "serve", "--port", "0", *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        try:
            self.port = wait_for(self._announced_port, 600)
        except BaseException:
            self.close()
            raise
        self.url = f"http://127.0.0.1:{self.port}"

    def _announced_port(self) -> int | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server did not start:\n{self.log()}")
        found = re.search(r"^listening on .*:(\d+)\n", self.log(), re.MULTILINE)
        return int(found[1]) if found else None

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def text(self, path: str, body: object = None) -> str:
        """The answer to a request that must succeed: a POST if there is a body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            data = None if body is None else json.dumps(body).encode()
            connection.request("POST" if data else "GET", path, data)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {text}")
        return text

    def json(self, path: str, body: object = None) -> Any:
        return json.loads(self.text(path, body))

    def metrics(self) -> dict[str, float]:
        samples = re.findall(r"^thinbit_(\S+) (\S+)$", self.text("/metrics"), re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def wait_for_load(self, running: int, waiting: int = 0) -> None:
        def reached() -> bool:
            now = self.metrics()
            return (now["requests_running"], now["requests_waiting"]) == (running, waiting)

        wait_for(reached)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def processor_seconds(self) -> float:
        """Of all its threads. The number is the clock that clock_getcpuclockid(3) gives."""
        return time.clock_gettime(~self.process.pid << 3 | 2)
