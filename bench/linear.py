"""Times thinbit.torch.Linear beside fp16 nn.Linear and PyTorch's int4 matmul, on random weights.

    PYTHONPATH=python python3 bench/linear.py

Each figure is the median time of a graph's replay, divided by its layers. The layers are copies
that together fill L2 six times, so each finds it cold. In the second table a small kernel of
PyTorch's runs before each layer, and its time is included: it keeps layers from overlapping.
"""

import copy
import statistics
import time
from collections.abc import Callable, Sequence

import thinbit.torch
import torch

ROWS, COLUMNS = 12288, 4096
TOKENS = range(1, 9)
REPLAYS = 30

Layer = Callable[[torch.Tensor], torch.Tensor]


def int4_layer(group: int) -> Layer:
    """The kernel behind torchao's int4 weight-only quantisation, which takes bf16."""
    codes = torch.randint(0, 256, (ROWS, COLUMNS // 2), dtype=torch.uint8, device="cuda")
    packed = torch.ops.aten._convert_weight_to_int4pack(codes, 8)
    scales = torch.rand(COLUMNS // group, ROWS, 2, dtype=torch.bfloat16, device="cuda") / 64
    return lambda input: torch.ops.aten._weight_int4pack_mm(input, packed, group, scales)


def copies(make: Callable[[], Layer], bits: float) -> list[Layer]:
    cache = torch.cuda.get_device_properties().L2_cache_size
    return [make() for _ in range(max(12, int(6 * cache / (ROWS * COLUMNS * bits / 8)) + 1))]


def microseconds(layers: Sequence[Layer], input: torch.Tensor, apart: bool) -> float:
    def run() -> None:
        for layer in layers:
            layer(input.neg() if apart else input)

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run()
    # The replays are queued together, so the time to launch them is hidden.
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times: list[float] = [marks[at].elapsed_time(marks[at + 1]) for at in range(REPLAYS)]
    return 1e3 * statistics.median(times) / len(layers)


def eager_microseconds(layer: Layer, input: torch.Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(500):
        layer(input)
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / 500


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    dense = torch.nn.Linear(COLUMNS, ROWS, bias=False, device="cuda", dtype=torch.float16)
    ternary, four_bit = (thinbit.torch.Linear.from_linear(dense, t) for t in ("pq2_0", "q4_0"))
    contenders = {
        "nn.Linear, fp16": (copies(lambda: copy.deepcopy(dense), 16), torch.float16),
        "thinbit, pq2_0": (copies(lambda: copy.deepcopy(ternary), 2.125), torch.float16),
        "int4, groups of 32": (copies(lambda: int4_layer(32), 5), torch.bfloat16),
        "int4, groups of 128": (copies(lambda: int4_layer(128), 4.25), torch.bfloat16),
        "thinbit, q4_0": (copies(lambda: copy.deepcopy(four_bit), 4.5), torch.bfloat16),
    }
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {ROWS} x {COLUMNS}")
    for apart in (False, True):
        print(f"\nMicroseconds for each layer, {'apart' if apart else 'back to back'}\n")
        print("| Tokens |", " | ".join(map(str, TOKENS)), "|")
        print("|---" * (1 + len(TOKENS)) + "|")
        for name, (layers, dtype) in contenders.items():
            inputs = (torch.randn(count, COLUMNS, device="cuda", dtype=dtype) for count in TOKENS)
            times = (f"{microseconds(layers, input, apart):.1f}" for input in inputs)
            print(f"| {name} |", " | ".join(times), "|", flush=True)
    token = torch.randn(1, COLUMNS, device="cuda", dtype=torch.float16)
    print(f"\nWithout a graph, a pq2_0 layer takes {eager_microseconds(ternary, token):.0f} us")


if __name__ == "__main__":
    main()
