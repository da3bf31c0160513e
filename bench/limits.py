#!/usr/bin/env python3
"""Give the program an input just past each limit of docs/limits.md, and time the refusal.

limits.py [--program build/thinbit] [--only TEXT]      (needs numpy)
"""

import argparse
import http.client
import json
import resource
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

import numpy as np
import synth_gguf
from server_process import Server

MIB = 1 << 20
MEMORY_CAP = 1024 * MIB
SHAPE = synth_gguf.SHAPES["qwen3-tiny"]
TOOL_TEMPLATE = Path(__file__).parents[1] / "tests/jinja/templates/tagged_json.jinja"


@dataclass(frozen=True)
class Refusal:
    message: str
    seconds: float  # of processor time


def cap_memory(process: int = 0) -> None:
    resource.prlimit(process, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def write_model(path: Path, keys: dict[str, object]) -> Path:
    table = list(synth_gguf.tensors(SHAPE, "q8_0"))
    zeros = (np.zeros(tensor.size, np.uint8) for tensor in table)
    synth_gguf.write(str(path), synth_gguf.metadata("tiny", SHAPE) | keys, table, zeros)
    return path


class Rig:
    """Hands an input to the program, which must refuse it."""

    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder
        self.model = write_model(folder / "tiny.gguf", {})
        flags = ("--device", "cpu", "-t", 1, "-c", 4096, "--chat-template-file", TOOL_TEMPLATE)
        self.server = Server(program, "-m", self.model, *flags)
        cap_memory(self.server.process.pid)

    def command(self, *arguments: object) -> Refusal:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [self.program, *map(str, arguments)]
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            preexec_fn=cap_memory,
            check=False,
        )
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        message = result.stderr.decode().partition("error: ")[2]
        return Refusal(message if result.returncode == 1 else f"exit {result.returncode}", seconds)

    def file(self, name: str, start: bytes | str, size: int = 0) -> Path:
        """In a folder of its own, and filled up with zeros to `size`."""
        path = Path(tempfile.mkdtemp(dir=self.folder), name)
        with path.open("wb") as out:
            out.write(start.encode() if isinstance(start, str) else start)
            out.truncate(max(size, out.tell()))
        return path

    def keys(self, keys: dict[str, object]) -> Refusal:
        return self.command("info", "-m", write_model(self.folder / "changed.gguf", keys))

    def header(self, tensors: int, keys: int, rest: bytes = b"") -> Refusal:
        start = b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest
        return self.command("info", "-m", self.file("a.gguf", start, 64 * MIB))

    def tokens(self, key: str, count: int, item: str) -> Refusal:
        """A GGUF file whose array `key` repeats one string."""
        keys = synth_gguf.vocabulary(260)
        del keys[key]
        entries = (synth_gguf.string(k) + synth_gguf.typed_value(v) for k, v in keys.items())
        start = b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys) + 1) + b"".join(entries)
        array = struct.pack("<IIQ", 9, 8, count) + synth_gguf.string(item) * count
        path = self.file("a.gguf", start + synth_gguf.string(key) + array)
        return self.command("tokenize", "-m", path, "-p", "a")

    def tokenizer(self, text: str, size: int = 0) -> Refusal:
        folder = self.file("tokenizer.json", text, size).parent
        return self.command("tokenize", "-m", folder, "-p", "a")

    def template(self, source: str) -> Refusal:
        flags = ("-p", "Hi", "-n", 1, "--device", "cpu", "-t", 1, "--chat-template-file")
        return self.command("run", "-m", self.model, *flags, self.file("a.jinja", source))

    def post(
        self, body: str, headers: dict[str, str] | None = None, path: str = "/v1/chat/completions"
    ) -> Refusal:
        before = self.server.processor_seconds()
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=600)
        connection.request("POST", path, body, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        seconds = self.server.processor_seconds() - before
        return Refusal(text if 400 <= response.status < 500 else str(response.status), seconds)

    def text(self, path: str, character: str, count: int) -> Refusal:
        field = "content" if path == "/tokenize" else "prompt"
        return self.post(json.dumps({field: character * count}), path=path)

    def chat(self, **fields: object) -> Refusal:
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        return self.post(json.dumps(body | fields))

    def schema(self, schema: object) -> Refusal:
        return self.chat(response_format={"type": "json_schema", "schema": schema})


def tool(index: int, description: str = "") -> object:
    return {"name": f"t{index}", "parameters": {"description": description}}


def loops(body: str) -> str:
    return "{% for a in range(99999) %}{% for b in range(99999) %}" + body + "{% endfor %}" * 2


#: A limit, words that its refusal must have, and the attempt.
Case = tuple[str, str, Callable[[Rig], Refusal]]


def model_cases() -> Iterator[Case]:
    for key, limit in (
        ("block_count", 1024),
        ("attention.head_count", 1024),
        ("attention.key_length", 512),
        ("embedding_length", 1 << 18),
        ("feed_forward_length", 1 << 18),
        ("context_length", 1 << 24),
    ):
        yield key, f"and {limit}", methodcaller("keys", {f"qwen3.{key}": limit + 1})
    yield "shards", "1024", lambda r: r.keys({"split.count": 1025, "split.no": 0})
    yield "tensors", "65536", lambda r: r.header(65537, 0)
    yield "keys", "65536", lambda r: r.header(0, 65537)
    array = synth_gguf.string("a") + struct.pack("<IIQ", 9, 0, 2**24 + 1)
    yield "array", "16777216", lambda r: r.header(0, 1, array)
    yield "name", "1024", lambda r: r.keys({"a" * 1025: 1})
    yield "vocabulary", "4194304", lambda r: r.tokens("tokenizer.ggml.tokens", 2**22 + 1, "a")
    yield "merges", "8388608", lambda r: r.tokens("tokenizer.ggml.merges", 2**23 + 1, "a b")
    long_token = {"model": {"vocab": {"a" * 4097: 0}, "merges": []}}
    byte_level = {"pre_tokenizer": {"type": "ByteLevel"}}
    yield "token", "4096", lambda r: r.tokenizer(json.dumps(long_token | byte_level))
    yield "JSON size", "134217728", lambda r: r.tokenizer("{", 128 * MIB + 1)
    yield "JSON depth", "64 levels", lambda r: r.tokenizer("[" * MIB)
    many = '{"a": [%s0]}'
    yield "JSON values", "8388608", lambda r: r.tokenizer(many % ("{}," * 5 * MIB))
    header = struct.pack("<Q", 64 * MIB + 1) + b"{"

    def long_header(rig: Rig) -> Refusal:
        path = rig.file("model.safetensors", header, 65 * MIB)
        sizes = ("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size")
        config = dict.fromkeys((*sizes, "head_dim", "vocab_size", "max_position_embeddings"), 2)
        path.with_name("config.json").write_text(json.dumps(config | {"model_type": "llama"}))
        return rig.command("info", "-m", path)

    yield "safetensors header", "67108864", long_header
    yield "text", "67108864", lambda r: r.command("tokenize", "-m", r.model, "-f", "/dev/zero")


def template_cases() -> Iterator[Case]:
    held = "{% set n = namespace(all=[]) %}" + "{% set s = 'a' * 4000 * 1000 %}"
    held += loops("{% set n.all = n.all + [s ~ b] %}")
    for name, words, source in (
        ("size", "1048576", "a" * (MIB + 1)),
        ("nesting", "64", "{{ " + "(" * 100_000 + " }}"),
        ("expression", "200", "{{ 1" + " + 1" * 100_000 + " }}"),
        ("recursion", "400", "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"),
        ("steps", "30000000", loops("{% set c = a + b %}")),
        ("output", "16", loops("a" * 1000)),
        ("range", "100000", "{{ range(100001) }}"),
        ("list", "1048576", "{{ [0] * 1048577 }}"),
        ("memory", "256", held),
    ):
        yield f"template {name}", words, methodcaller("template", source)


def request_cases() -> Iterator[Case]:
    yield "head", "32768", lambda r: r.post("{}", {"X": "a" * 32768})
    yield "body", "33554432", lambda r: r.post("", {"Content-Length": str(32 * MIB + 1)})
    yield "body depth", "128 deep", lambda r: r.post("[" * MIB)
    yield "body values", "1048576", lambda r: r.chat(a=[0] * MIB)
    yield "messages", "16384", lambda r: r.chat(messages=[{"role": "user", "content": "a"}] * 16385)
    long_message = {"role": "user", "content": "a" * MIB}
    yield "prompt", "too long", lambda r: r.chat(messages=[long_message])
    yield "huge prompt", "too long", lambda r: r.text("/v1/completions", " ", 30 * MIB)
    yield "counted tokens", "4194304", lambda r: r.text("/tokenize", "1", 5 * MIB)
    yield "unbroken run", "1048576", lambda r: r.text("/tokenize", "\u0301", 2 * MIB)
    yield "headers", "256", lambda r: r.post("{}", dict.fromkeys(map(str, range(257)), "a"))
    yield "tools", "1024", lambda r: r.chat(tools=[tool(i) for i in range(1025)])
    yield "tools' schemas", "2097152", lambda r: r.chat(tools=[tool(0, "a" * 2 * MIB)])
    yield "schema size", "1048576", lambda r: r.schema({"description": "a" * MIB})
    yield "schema depth", "56", lambda r: r.schema(json.loads('{"items":' * 57 + "1" + "}" * 57))
    yield "schema members", "4096", lambda r: r.schema(dict.fromkeys(map(str, range(4097)), 0))
    either = [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]
    yield "schema steps", "too complex", lambda r: r.schema({"allOf": either})
    bounded = [{"type": "number", "minimum": -i / 7, "maximum": i * 1e9 / 7} for i in range(9000)]
    yield "grammar", "4 MiB", lambda r: r.schema({"anyOf": bounded})
    yield "pattern", "16384", lambda r: r.schema({"pattern": "a" * 16385})
    yield "GBNF", "1048576", lambda r: r.chat(grammar="#" * (MIB + 1))
    yield "Lark", "32768", lambda r: r.chat(guided_grammar="a" * 32769)
    yield "stop strings", "64", lambda r: r.chat(stop=["a"] * 65)
    yield "stop string", "1024", lambda r: r.chat(stop="a" * 1025)
    yield "choices", "128", lambda r: r.chat(n=129)
    yield "logit biases", "1024", lambda r: r.chat(logit_bias=[[0, 1]] * 1025)


CASES = [*model_cases(), *template_cases(), *request_cases()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--program", default="build/thinbit")
    parser.add_argument("--only", default="", help="the limits whose names have this text")
    args = parser.parse_args()
    wrong = []
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(args.program, Path(folder))
        with rig.server:
            for name, words, attempt in CASES:
                if args.only not in name:
                    continue
                refusal = attempt(rig)
                message = refusal.message.strip().replace(folder, "")
                print(f"{refusal.seconds:5.2f} s  {name:22}{message:.150}")
                if words not in message:
                    wrong.append(name)
    if wrong:
        raise SystemExit(f"not refused by name: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
