"""The archive and the wheel of build/, used away from the checkout as their users would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_model import chop, write_scripted_model

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
# What docs/installing.md says that the system must have.
STOCK = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|crypto|tinfo)\.so\..*")
GREEDY = ["-p", "Hello", "-n", 16, "--temp", 0, "--ignore-eos"]


def run(*command, **variables):
    """Gives what it printed. Nothing in its environment leads to the checkout."""
    leads = ("PYTHONPATH", "THINBIT_LIBRARY")
    environment = {k: v for k, v in os.environ.items() if k not in leads} | variables
    result = subprocess.run(
        list(map(str, command)), env=environment, cwd="/", capture_output=True, timeout=600
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout.decode()


def make(script, folder):
    return run(ROOT / "scripts" / script, ROOT / "build", folder).strip()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run("tar", "--extract", "--file", make("archive.sh", folder), "--directory", folder)
    [unpacked] = [path for path in folder.iterdir() if path.is_dir()]
    return unpacked.rename(folder / "moved")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--no-index", make("wheel.sh", folder))
    return folder / "venv"


@pytest.fixture(scope="module")
def package(venv):
    [folder] = venv.glob("lib/python*/site-packages/thinbit")
    return folder


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    """Every example in C and C++."""
    folder = tmp_path_factory.mktemp("examples")
    warnings = "-Wall -Wextra -Wno-missing-field-initializers -Wpedantic -Werror"
    run(
        *("cmake", "-G", "Ninja", "-S", shutil.copytree(EXAMPLES, folder / "source"), "-B", folder),
        f"-DCMAKE_PREFIX_PATH={prefix}",
        CFLAGS=warnings,
        CXXFLAGS=warnings,
    )
    run("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "scripted.gguf"
    template = "{% for m in messages %}{{ m.content }}{% endfor %}<|im_start|>assistant\n{{ '' }}"
    write_scripted_model(path, chop("The sea is salty."), template)
    return path


@pytest.mark.parametrize("home", ["prefix", "venv"])
def test_the_command_writes_what_the_built_one_does(request, thinbit, model, home):
    command = request.getfixturevalue(home) / "bin/thinbit"
    assert run(command, "run", "-m", model, *GREEDY) == thinbit("run", "-m", model, *GREEDY).stdout


@pytest.mark.parametrize("home", ["prefix", "package"])
def test_only_stock_libraries_come_from_the_system(request, home):
    folder = request.getfixturevalue(home)
    for binary in ["bin/thinbit", "lib/libthinbit.so.0"]:
        needed = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?\n", run("ldd", folder / binary)))
        bundled = [path for name, path in needed.items() if not STOCK.fullmatch(name)]
        assert bundled
        assert all(Path(path).resolve().parent == folder / "lib/thinbit" for path in bundled), (
            needed
        )
    assert list(folder.glob("share/doc/thinbit/licenses/libpcre2*"))


def test_the_library_exports_its_headers_and_nothing_else(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h*"))
    listing = run("nm", "--dynamic", "--defined-only", "--demangle", prefix / "lib/libthinbit.so.0")
    symbols = {line.split(maxsplit=2)[2].partition("@")[0] for line in listing.splitlines()}
    functions = set(re.findall(r"^THINBIT_API [^(;]*\b(thinbit_\w+)\(", headers, re.MULTILINE))
    assert "thinbit_chat" in functions
    assert functions <= symbols
    words = set(re.findall(r"\w+", headers))
    for symbol in symbols - functions - {"THINBIT_0"}:
        name = re.search(r"(?:^| )thinbit::([\w:~]+)", symbol)
        assert name, symbol
        assert set(re.findall(r"\w+", name[1])) <= words, symbol


def test_every_header_is_installed_and_the_c_ones_stand_alone(prefix):
    def headers(root):
        return sorted(path.relative_to(root) for path in (root / "include").rglob("*.h*"))

    assert headers(prefix) == headers(ROOT)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    run("cc", *strict, f"-I{prefix}/include", *(prefix / "include").rglob("*.h"))


def test_the_examples_build_with_cmake_and_answer(programs, reciter):
    assert run(programs / "chat", reciter, "Hello") == "The sea is salty.\n"
    assert run(programs / "batch", reciter, "Hello", "Why?") == "The sea is salty.\n" * 2


def test_the_builder_example_replays_its_graph(programs):
    result = subprocess.run([programs / "builder"], capture_output=True, text=True, timeout=60)
    if re.search("no NVIDIA driver|sees no card|has no CUDA kernels", result.stderr):
        pytest.skip(result.stderr)
    assert result.stdout == f"values[999] = {8 + 7 * 999}\n", result.stderr


def test_an_example_builds_with_pkg_config(prefix, reciter, tmp_path):
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "thinbit", **search).split()
    run("cc", EXAMPLES / "chat.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "chat")
    assert run(tmp_path / "chat", reciter, "Hello") == "The sea is salty.\n"


def test_the_python_example_answers(venv, package, reciter):
    python = venv / "bin/python"
    assert run(python, EXAMPLES / "chat.py", reciter, "Hello", "Why?") == "The sea is salty.\n" * 2
    assert (package / "py.typed").exists()
    versions = (
        "import importlib.metadata as m, thinbit as t; print(m.version('thinbit'), t.__version__)"
    )
    recorded, loaded = run(python, "-c", versions).split()
    assert recorded == loaded
    assert loaded in run(python, "-m", "thinbit", "--version")
