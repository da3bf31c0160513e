"""The Makefile and scripts, run in a copy whose tools are stand-ins that record their calls."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

PINNED_NVCC = "build/nvcc/nvidia/cu13/bin/nvcc"
PIP_INSTALLS_NVCC = f"""
if [[ $* == *nvcc.txt* ]]; then install -D tools/nvcc-13 {PINNED_NVCC}; fi
"""


class Machine:
    """At first it has every package, but no driver and no nvcc."""

    def __init__(self, root):
        self.root = root
        shutil.copy(ROOT / "Makefile", root)
        shutil.copytree(ROOT / "scripts", root / "scripts")
        self.program("build/thinbit", r"""printf '%s\0' "$@" """)
        self.program("build/venv/bin/python", PIP_INSTALLS_NVCC)
        self.program("tools/nvcc-13", "echo V13.0.88")
        self.program("tools/nvcc", "exit 1")
        self.program("tools/nvidia-smi", "exit 9")
        self.program("tools/dpkg-query", "echo '[installed]'")
        self.program("tools/sudo", '"$@"')
        self.program("tools/apt-get", "")
        self.program("tools/cmake", "echo chatter")

    def program(self, name, body):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        log = self.root / "calls"
        path.write_text(f'#!/bin/bash\necho "{path.name} $*" >>"{log}"\n{body}\n')
        path.chmod(0o755)

    def gpu(self, driver, capability="8.6"):
        self.program(
            "tools/nvidia-smi", f"[[ $1 == *driver* ]] && echo {driver} || echo {capability}"
        )

    def make(self, *arguments):
        environment = {
            "PATH": f"{self.root}/tools{os.pathsep}{os.environ['PATH']}",
            "CUDA_HOME": str(self.root / "no-cuda"),
        }
        result = subprocess.run(
            ["make", *arguments], cwd=self.root, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    def calls(self, start):
        lines = (self.root / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(start)]

    def configuration(self):
        return self.calls("cmake --preset")[-1]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    "prompt",
    [
        """it's "quoted" and `false` \\n""",
        "costs $5, $HOME, $$, $(error make) and ${x} #1; *",
        "an unclosed $(bracket",
        "two\nlines, 100% 日本語",
    ],
)
def test_prompt_arrives_as_typed_and_only_the_answer_is_on_stdout(machine, prompt):
    output = machine.make("run", f"PROMPT={prompt}", "MODEL=acme/tiny:q4_0").stdout
    assert output.split("\0") == ["run", "-hf", "acme/tiny:q4_0", "-p", prompt, ""]


def test_only_missing_packages_are_installed(machine):
    machine.make("run")
    assert machine.calls("apt-get") == []
    machine.program("tools/dpkg-query", "[[ $* != *libedit* ]] && echo '[installed]'")
    machine.make("run")
    assert machine.calls("apt-get")[-1].endswith("Timeout=120 libedit-dev")


def test_no_driver_builds_for_the_cpu(machine):
    machine.program("tools/nvcc", "echo V13.0.88")
    assert "building for the CPU alone" in machine.make("run").stderr
    assert "-DTHINBIT_CUDA=OFF" in machine.configuration()


def test_driver_without_nvcc_gets_the_pinned_one_once(machine):
    machine.gpu("580.65.06")
    machine.make("run")
    machine.make("run")
    assert f"-DTHINBIT_NVCC={machine.root}/{PINNED_NVCC}" in machine.configuration()
    [install] = machine.calls("python -m pip")
    assert "--require-hashes" in install


def test_old_driver_uses_a_toolkit_of_its_age(machine):
    machine.gpu("550.54.14")
    machine.program("tools/nvcc", "echo V12.4.131")
    machine.make("run")
    assert f"-DTHINBIT_NVCC={machine.root}/tools/nvcc" in machine.configuration()


def test_old_driver_is_not_given_code_that_it_cannot_load(machine):
    machine.gpu("550.54.14")
    machine.program("tools/nvcc", "echo V13.0.88")
    assert "driver 550.54.14 is too old for CUDA 13" in machine.make("run").stderr
    assert "-DTHINBIT_CUDA=OFF" in machine.configuration()


def test_old_card_builds_for_the_cpu(machine):
    machine.gpu("580.65.06", capability="7.5")
    assert "compute capability 7.5" in machine.make("run").stderr
    assert "-DTHINBIT_CUDA=OFF" in machine.configuration()


def test_tests_compile_the_kernels_wherever_nvcc_exists(machine):
    machine.program("tools/ctest", "")
    machine.make("test")
    assert "-DTHINBIT_CUDA=OFF" in machine.configuration()
    machine.program("tools/nvcc", "echo V13.0.88")
    machine.make("test")
    assert "-DTHINBIT_CUDA=ON" in machine.configuration()
