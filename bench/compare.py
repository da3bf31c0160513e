#!/usr/bin/env python3
"""Measure thinbit's speed, and optionally llama.cpp's on the same files, and print tables.

Files that are missing from the models folder are written by synth_gguf.py (all of them take
140 GB). Results are saved after every figure, and chart.py draws them. A test that fails leaves a
gap and its message, and makes the exit status 1.

    compare.py models results.json --portable --llama-cpp llama.cpp/build/bin
    compare.py models results.json --only qwen3-8b:q2_0:tg128 llama-8b:q4_k_m
    compare.py models results.json --table cpu --llama-cpp llama.cpp/build/bin
    compare.py models results.json --row qwen3-tiny:q8_0:tg16x4 --device cpu
    compare.py models results.json --row qwen35-27b:pq2_0-h1024:tg128     (rotated, block 1024)
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from results import LLAMA_CPP, PORTABLE, THINBIT, Results, passes

HERE = Path(__file__).resolve().parent
STREAM_PROMPT = 128  # tokens before each stream of a parallel test


@dataclass(frozen=True)
class Row:
    shape: str
    weights: str  # "pq2_0", or "pq2_0-h1024" with a Hadamard rotation of that block size
    test: str  # as `thinbit bench` names it

    @property
    def file(self) -> str:
        return f"{self.shape} {self.weights}"

    def path(self, folder: Path) -> Path:
        return folder / f"{self.shape}-{self.weights}.gguf"


def rows_of(shape: str, weights: str, *tests: str) -> list[Row]:
    return [Row(shape, weights, test) for test in tests]


TABLES = {
    "decode": [
        Row("qwen3-8b", "q2_0", "tg128"),
        Row("qwen3-8b", "q1_0", "tg128"),
        Row("qwen3-1.7b", "q2_0", "tg128"),
        Row("llama-8b", "q4_0", "tg128"),
        Row("llama-8b", "q4_k_m", "tg128"),
        Row("llama-8b", "q8_0", "tg128"),
    ],
    "batches": [
        *rows_of("qwen3-8b", "q2_0", "pp4096", "pp512@16384", "tg128@16384", "tg128x8", "tg128x32"),
        *rows_of("llama-8b", "q4_k_m", "pp4096", "tg128x8", "tg128x32"),
    ],
    "hybrid": [
        Row("qwen35-27b", "q2_0", "tg128"),
        Row("qwen35-27b", "q1_0", "tg128"),
        *rows_of("qwen35-27b", "q4_k_m", "tg128", "pp4096"),
        *rows_of("qwen35-27b", "iq3_xxs", "tg128", "pp4096"),
    ],
    "experts": [
        *rows_of("qwen3moe-30b", "q4_k_m", "tg128", "pp4096", "tg128x8"),
        *rows_of("qwen35moe-35b", "q4_k_m", "tg128", "pp4096", "tg128x8"),
    ],
    "windows": [
        *rows_of("gpt-oss-20b", "q8_0", "tg128", "pp4096", "tg128x8"),
        *rows_of("gemma4-26b", "q4_0", "tg128", "pp4096", "tg128x8"),
        *rows_of("gemma4-31b", "q4_0", "tg128", "pp4096"),
    ],
}
# llama.cpp takes minutes over longer tests of q2_0 on a small machine.
CPU_TABLE = [
    Row("qwen3-1.7b", "q2_0", "tg16"),
    Row("qwen3-1.7b", "q1_0", "tg64"),
    Row("qwen3-1.7b", "q4_k_m", "tg64"),
    Row("qwen3-1.7b", "q2_0", "pp64"),
    Row("qwen3-1.7b", "q1_0", "pp256"),
    Row("qwen3-1.7b", "q4_k_m", "pp256"),
    Row("qwen3moe-30b", "q4_k_m", "tg128"),
    Row("qwen3moe-30b", "q4_k_m", "pp128"),
]
TEST_NAME = re.compile(r"(?P<work>(?:pp|tg)\d+)(?:@(?P<depth>\d+)|x(?P<streams>\d+))?")


class RunError(Exception):
    pass


@contextmanager
def running(command: Sequence[object], env: dict[str, str], timeout: float) -> Iterator[IO[bytes]]:
    """A program's output. Raises RunError, with the end of what it said, unless it succeeds."""
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                [*map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | env,
            )
        except OSError as error:
            raise RunError(str(error)) from error
        timer = threading.Timer(timeout, process.kill)
        timer.start()
        try:
            assert process.stdout
            yield process.stdout
            process.communicate()
        finally:
            timed_out = timer.finished.is_set()
            timer.cancel()
            process.kill()
        if process.returncode != 0:
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = f"no end after {timeout:g} s" if timed_out else f"status {process.returncode}"
            raise RunError(f"{cause}: {last}")


def generate(row: Row, folder: Path, timeout: float) -> None:
    """Under another name until it is whole. A file that fails is left missing."""
    partial = row.path(folder).with_suffix(".partial")
    weights, _, block = row.weights.partition("-h")
    command = [sys.executable, HERE / "synth_gguf.py", row.shape, weights, partial]
    command += ["--rotation", block] if block else []
    try:
        with running(command, {}, timeout):
            pass
        partial.rename(row.path(folder))
    except RunError as error:
        partial.unlink(missing_ok=True)
        print(f"cannot write {row.path(folder)}: {error}", file=sys.stderr)


@dataclass
class Bench:
    """The measurements of one file."""

    args: argparse.Namespace
    results: Results
    file: str
    path: Path

    def objects(self, command: Sequence[object], env: dict[str, str]) -> Iterator[dict[str, Any]]:
        with running(command, env, self.args.timeout) as output:
            yield from (json.loads(line) for line in output if line.startswith(b"{"))

    def missing(self, engine: str, tests: Sequence[str]) -> list[str]:
        return [test for test in tests if engine not in self.results.speeds(self.file, test)]

    def record(self, engine: str, test: str, speed: float) -> None:
        """Keeps the best, where llama.cpp is tried in several ways."""
        speeds = self.results.speeds(self.file, test)
        speeds[engine] = max(speed, speeds.get(engine, 0))
        self.results.save(self.args.results)
        print(f"{self.file} {test}, {engine}: {speed:,.0f} tokens/s", file=sys.stderr)

    def record_failure(self, what: str, error: RunError) -> None:
        self.results.failures.append(f"{self.file} {what}: {error}")
        self.results.save(self.args.results)
        print(f"FAILED {self.results.failures[-1]}", file=sys.stderr)

    def thinbit_command(self, name: str, *flags: object) -> list[object]:
        place = ["--device", self.args.device, *self.thread_flags()]
        return [self.args.thinbit, name, "-m", self.path, *place, *flags]

    def thread_flags(self) -> list[object]:
        return ["-t", self.args.threads] if self.args.table == "cpu" else []

    def thinbit(self, engine: str, tests: Sequence[str]) -> None:
        """All tests in one process; if that fails, the rest in one each."""
        if not (tests := self.missing(engine, tests)):
            return
        flags = ["--json", "-r", self.args.repetitions, *(f"--test={test}" for test in tests)]
        env = {"THINBIT_KERNELS": "portable" if engine == PORTABLE else "native"}
        try:
            for line in self.objects(self.thinbit_command("bench", *flags), env):
                if engine == THINBIT:
                    if self.results.device not in ("", line["device"]):
                        raise ValueError(f"cannot resume results of {self.results.device} here")
                    self.results.device = line["device"]
                    facts = self.results.files.setdefault(self.file, {})
                    facts["weights_to_file"] = line["weight_bytes"] / self.path.stat().st_size
                    figure = self.results.figure(self.file, line["test"])
                    figure.share_of_peak = line.get("share_of_peak")
                self.record(engine, line["test"], line["tokens_per_second"])
        except RunError as error:
            left = self.missing(engine, tests)
            self.record_failure(f"{' '.join(left)}, {engine}", error)
            if len(tests) > 1:
                for test in left:
                    self.thinbit(engine, [test])

    def first_token(self) -> None:
        """From the start of the process, once the benchmark has left the file in the page cache."""
        facts = self.results.files.get(self.file)
        if facts is None or "first_token_seconds" in facts:
            return
        command = self.thinbit_command("run", "-p", "Hello", "-n", 1, "--ignore-eos")
        start = time.monotonic()
        try:
            with running(command, {"THINBIT_KERNELS": "native"}, self.args.timeout) as output:
                output.read(1)
                seconds = time.monotonic() - start
            facts["first_token_seconds"] = seconds
            self.results.save(self.args.results)
        except RunError as error:
            self.record_failure("first token", error)

    def llama_cpp(self, tests: Sequence[str]) -> None:
        """Tests that differ only in depth, or only in streams, share a process."""
        groups: dict[tuple[str, bool], list[int]] = {}
        for test in self.missing(LLAMA_CPP, tests):
            name = TEST_NAME.fullmatch(test)
            assert name
            key = (name["work"], bool(name["streams"]))
            groups.setdefault(key, []).append(int(name["streams"] or name["depth"] or 0))
        for (work, parallel), values in groups.items():
            for env in self.llama_environments(work):
                try:
                    (self.llama_batched_bench if parallel else self.llama_bench)(work, values, env)
                except RunError as error:
                    self.record_failure(f"{work}, {LLAMA_CPP}", error)

    def llama_environments(self, work: str) -> list[dict[str, str]]:
        if self.args.table == "cpu":
            return [{"CUDA_VISIBLE_DEVICES": ""}]  # even with -ngl 0 it sends prompts to a GPU
        return [{"GGML_CUDA_GRAPH_OPT": on} for on in ("01" if work.startswith("tg") else "0")]

    def llama_command(self, program: str, *flags: object) -> list[object]:
        place = ["-ngl", 0 if self.args.table == "cpu" else 99, *self.thread_flags()]
        return [self.args.llama_cpp / program, "-m", self.path, *place, "-fa", 1, *flags]

    def llama_bench(self, work: str, depths: list[int], env: dict[str, str]) -> None:
        count = int(work[2:])
        prompt, reply = (count, 0) if work.startswith("pp") else (0, count)
        flags = ["-p", prompt, "-n", reply, "-d", ",".join(map(str, depths)), "-o", "jsonl"]
        flags += ["-ub", 2048 if prompt > 512 else 512, "-r", self.args.repetitions]
        for line in self.objects(self.llama_command("llama-bench", *flags), env):
            self.results.llama_cpp = f"{line['build_commit']} ({line['backends']})"
            test = f"{work}@{line['n_depth']}" if line["n_depth"] else work
            self.record(LLAMA_CPP, test, line["avg_ts"])

    def llama_batched_bench(self, work: str, streams: list[int], env: dict[str, str]) -> None:
        count = int(work[2:])
        # It has no repetitions, and no warm-up for each size, so the better of two runs counts.
        flags = ["-npp", STREAM_PROMPT, "-ntg", count, "-npl", ",".join(map(str, streams * 2))]
        flags += ["-c", max(streams) * (STREAM_PROMPT + count), "--output-format", "jsonl"]
        for line in self.objects(self.llama_command("llama-batched-bench", *flags), env):
            self.record(LLAMA_CPP, f"{work}x{line['pl']}", line["speed_tg"])


def parse_row(text: str) -> Row:
    parts = text.split(":")
    if len(parts) != 3 or not TEST_NAME.fullmatch(parts[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a row such as qwen3-8b:q2_0:tg128")
    return Row(*parts)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", type=Path, help="the folder for SHAPE-WEIGHTS.gguf")
    add("results", type=Path, help="the JSON file to write")
    add("--table", choices=[*TABLES, "cpu"], help="just this one; cpu uses no GPU at all")
    add("--only", nargs="+", metavar="FILTER", help="just rows like these: tg128, llama-8b:q4_0")
    add("--row", nargs="+", type=parse_row, help="SHAPE:WEIGHTS:TEST, in place of the tables")
    add("--portable", action="store_true", help="also with THINBIT_KERNELS=portable")
    add("--llama-cpp", type=Path, metavar="DIR", help="holds llama-bench and llama-batched-bench")
    add("--resume", action="store_true", help="keep what the JSON file has, and add the rest")
    add("-r", "--repetitions", type=int, default=3, help="timed runs of each test (default 3)")
    add("--timeout", type=float, default=600, help="seconds for one process (default 600)")
    add("--thinbit", type=Path, default=HERE.parent / "build/thinbit", help="the program")
    add("--device", default="cuda", help="thinbit's device (default cuda)")
    processors = len(os.sched_getaffinity(0))
    add("-t", "--threads", type=int, default=processors, help="of both engines, with --table cpu")
    return parser


def choose_rows(args: argparse.Namespace) -> list[Row]:
    tables = [row for name in TABLES if args.table in (name, None) for row in TABLES[name]]
    rows = args.row or (CPU_TABLE if args.table == "cpu" else tables)
    return [row for row in rows if passes(row.file, row.test, args.only)]


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    if not (rows := choose_rows(args)):
        parser.error("--only matches no row")
    if args.table == "cpu":
        args.device = "cpu"
    args.thinbit = args.thinbit.absolute()
    args.llama_cpp = args.llama_cpp and args.llama_cpp.absolute()
    for program in [args.thinbit, *([args.llama_cpp / "llama-bench"] if args.llama_cpp else [])]:
        if not program.is_file():
            parser.error(f"{program} does not exist")

    try:  # even without --resume, so that no file of another kind is replaced
        is_used = args.results.exists() and args.results.stat().st_size > 0
        earlier = Results.load(args.results) if is_used else Results()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    results = earlier if args.resume else Results()
    results.failures.clear()
    for row in rows:
        results.speeds(row.file, row.test)  # fixes the order of the tables
    results.save(args.results)

    # All files are written first, because writing one would disturb the timing of another.
    files = {row.file: row for row in rows}
    args.models.mkdir(parents=True, exist_ok=True)
    absent = [row for row in files.values() if not row.path(args.models).exists()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda row: generate(row, args.models, args.timeout), absent))

    for file, first in files.items():
        bench = Bench(args, results, file, first.path(args.models))
        tests = [row.test for row in rows if row.file == file]
        bench.thinbit(THINBIT, tests)
        bench.first_token()
        if args.portable:
            bench.thinbit(PORTABLE, tests)
        if args.llama_cpp:
            bench.llama_cpp(tests)
    print(results.markdown())
    return 1 if results.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as problem:
        sys.exit(f"error: {problem}")
