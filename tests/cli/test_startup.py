"""One binary starts anywhere, and always says where the work runs."""

import json
import platform
import re
import shutil

import numpy as np
import pytest


@pytest.fixture(params=["no visible device", "no driver library"])
def without_gpu(request, tmp_path):
    if request.param == "no visible device":
        return {"CUDA_VISIBLE_DEVICES": ""}
    # The loader finds this first, and cannot use it.
    (tmp_path / "libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_without_a_gpu_only_auto_uses_the_cpu(thinbit, model, without_gpu):
    base = ["run", "-m", model, "-p", "Hi", "-n", 2]
    stderr = thinbit(*base, env=without_gpu).stderr
    reason = re.search(r"using the CPU: (.+)", stderr)[1]
    assert "device: CPU" in stderr
    assert reason in thinbit.error(*base, "--device", "cuda", env=without_gpu)
    assert reason in thinbit.error("doctor", "--device", "cuda", env=without_gpu)
    assert "using the CPU" not in thinbit(*base, "--device", "cpu", env=without_gpu).stderr


def test_the_gpu_needs_no_ptx_compiler(thinbit, model, gpu):
    env = {"CUDA_DISABLE_PTX_JIT": "1", "THINBIT_KERNELS": ""}
    flags = ["-p", "Hi", "-n", 4, "--ignore-eos", "--device", "cuda"]
    assert "reply: 4 tokens" in thinbit("run", "-m", model, *flags, env=env).stderr


def test_doctor_names_the_card_the_driver_and_the_embedded_code(thinbit, gpu):
    report = thinbit("doctor").stdout
    for line in [r"driver +CUDA \d", r"driver needed +CUDA \d", r"kernels .*sm_", r"cuda:.* free"]:
        assert re.search(f"^{line}", report, re.MULTILINE)


def test_a_cpu_without_avx2(thinbit, model):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64")
    old_cpu = {"prefix": ["qemu-x86_64", "-cpu", "qemu64"], "env": {"CUDA_VISIBLE_DEVICES": ""}}
    assert "perplexity" in thinbit("--help", **old_cpu).stdout
    assert "AVX2" not in thinbit("doctor", **old_cpu).stdout
    flags = ["-m", model, "--device", "cpu"]
    assert "CPU (baseline" in thinbit("run", *flags, "-p", "Hi", "-n", 2, **old_cpu).stderr
    emulated, native = (
        np.array(json.loads(thinbit("logits", *flags, "--tokens", "1,2,3", **options).stdout))
        for options in (old_cpu, {})
    )
    assert np.linalg.norm(emulated - native) < 0.03 * np.linalg.norm(native)
