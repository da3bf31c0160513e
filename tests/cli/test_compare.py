"""The benchmark scripts, on tiny shapes."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

BENCH = Path(__file__).resolve().parents[2] / "bench"

# Prints the fields that are read from llama.cpp's two programs. GGML_CUDA_GRAPH_OPT doubles them.
FAKE_PEER = """#!/bin/sh
speed=$((100 + 100 * GGML_CUDA_GRAPH_OPT))
echo '{"build_commit": "abc", "backends": "CPU", "n_depth": 0, "pl": 3,' \\
  '"avg_ts":' $speed', "speed_tg":' $speed'}'
"""


def script(name, *arguments):
    command = [sys.executable, BENCH / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def compare(thinbit, folder, tests, *flags):
    rows = [f"llama-tiny:q8_0:{test}" for test in tests]
    flags = ["--thinbit", thinbit.path, "--device", "cpu", "-r", "1", *flags, "--row", *rows]
    result = script("compare.py", folder / "models", folder / "results.json", *flags)
    figures = json.loads((folder / "results.json").read_text())["figures"]
    return result, {figure["test"]: figure["tokens_per_second"] for figure in figures}


def chart_text(folder, *flags):
    assert script("chart.py", folder / "results.json", folder / "chart.svg", *flags).returncode == 0
    return "".join(ElementTree.parse(folder / "chart.svg").getroot().itertext())


def test_a_failing_row_leaves_the_others(thinbit, tmp_path):
    result, speeds = compare(thinbit, tmp_path, ["tg4", "tg4@16777216", "pp8"])
    assert result.returncode == 1
    assert [test for test in speeds if speeds[test]] == ["tg4", "pp8"]
    assert "Failed: llama-tiny q8_0 tg4@16777216, thinbit: status 1: error: the c" in result.stdout
    assert "| llama-tiny q8_0 | 1.0" in result.stdout or "| llama-tiny q8_0 | 0.9" in result.stdout
    assert "llama.cpp" not in result.stdout + chart_text(tmp_path)


def test_the_peer_gets_its_best_setting_and_a_resumed_run_keeps_its_figures(thinbit, tmp_path):
    for name in ["llama-bench", "llama-batched-bench"]:
        (tmp_path / name).write_text(FAKE_PEER)
        (tmp_path / name).chmod(0o755)
    tests = ["tg4", "pp8", "tg4x3"]
    _, first = compare(thinbit, tmp_path, tests, "--portable")
    result, speeds = compare(thinbit, tmp_path, tests, "--resume", "--llama-cpp", tmp_path)
    assert result.returncode == 0, result.stderr
    peer = {"tg4": 200, "pp8": 100, "tg4x3": 200}
    assert speeds == {test: first[test] | {"llama.cpp": peer[test]} for test in tests}
    ours = speeds["pp8"]["thinbit"]
    assert f"| llama-tiny q8_0 | pp8 | 100 | {ours:,.0f} | {ours / 100:.2f} |" in result.stdout
    assert f"{ours:,.0f} ({ours / 100:.1f}×)" in chart_text(tmp_path)
    part = chart_text(tmp_path, "--only", "q8_0:tg4", "pp8")
    assert "8 tokens" in part
    assert "3 streams" not in part
