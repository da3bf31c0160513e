"""Runs clang-tidy on .cpp and .cu files in parallel, given a configured build/ folder."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build")
STAND_INS = BUILD / "tidy-headers"
CLANG_TIDY = ["clang-tidy-22", "--quiet"]


def cuda_toolkit() -> Path:
    """The toolkit that the build uses."""
    for line in (BUILD / "CMakeCache.txt").read_text().splitlines():
        if line.startswith("THINBIT_CUDA_INCLUDE:"):
            return Path(line.partition("=")[2]).parent
    sys.exit("checking kernels needs a build with CUDA")


def command(source: Path) -> list[str]:
    if source.suffix != ".cu":
        # The compile commands are g++'s, and the build itself reports compiler warnings.
        return [*CLANG_TIDY, "-p", str(BUILD), "--extra-arg=-w", str(source)]
    toolkit = cuda_toolkit()
    return [
        *CLANG_TIDY,
        # Within a tile, kernels use 32-bit offsets on purpose. The other two are blind to asm.
        "--checks=-bugprone-implicit-widening-of-multiplication-result,"
        "-bugprone-infinite-loop,-bugprone-branch-clone",
        str(source),
        "--",
        *("-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90a", "-nocudalib", "-std=c++20"),
        *(f"--cuda-path={toolkit}", f"-isystem{STAND_INS}"),
        *(f"-isystem{toolkit}/include", f"-isystem{toolkit}/include/cccl"),
        *(f"-I{Path('src').resolve()}", "-w"),
    ]


def check(source: Path) -> bool:
    start = time.monotonic()
    result = subprocess.run(command(source), capture_output=True, text=True, check=False)
    faults = result.stdout + result.stderr if result.returncode != 0 else ""
    print(f"{time.monotonic() - start:5.1f} s  {source}\n{faults}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    # clang's CUDA mode always includes this header of cuRAND, which the pinned toolkit leaves out.
    STAND_INS.mkdir(exist_ok=True)
    (STAND_INS / "curand_mtgp32_kernel.h").touch()

    # The largest first, so that no core is left with a long file at the end.
    sources = sorted(map(Path, sys.argv[1:]), key=lambda path: -path.stat().st_size)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, sources))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
