"""thinbit.torch.Linear, where PyTorch is installed and has a card."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no card", allow_module_level=True)

from thinbit.torch import Linear  # noqa: E402


def ternary_linear(inputs=512, outputs=256, seed=0):
    """A layer that every integer type but q1_0 can hold nearly exactly."""
    torch.manual_seed(seed)
    linear = torch.nn.Linear(inputs, outputs, device="cuda").requires_grad_(False)
    linear.weight.copy_(torch.randint_like(linear.weight, -1, 2) / 16)
    return linear


def tokens(*shape, dtype=torch.float16):
    return (2 * torch.rand(*shape, device="cuda") - 1).to(dtype)


def assert_like(linear, input, output):
    assert output.dtype == input.dtype
    # Seven standard deviations of rounding 512 inputs to int8, and then rounding to bfloat16.
    torch.testing.assert_close(output.float(), linear(input.float()), atol=0.02, rtol=2**-8)


@pytest.mark.parametrize("type", ["pq2_0", "q8_0", "bf16"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_stands_in_for_linear(type, dtype):
    linear = ternary_linear()
    layer = Linear.from_linear(linear, type).to(dtype)
    for shape in [(512,), (0, 512), (8, 512), (2, 1, 3, 1, 7, 512)]:
        input = tokens(*shape, dtype=dtype)
        assert_like(linear, input, layer(input))
    for input in (tokens(512, 3, dtype=dtype).T, tokens(513, dtype=dtype)[1:]):
        assert_like(linear, input, layer(input))


def test_runs_on_the_current_stream():
    linear = ternary_linear()
    layer = Linear.from_linear(linear, "pq2_0")
    input, late = tokens(4, 512), tokens(4, 512)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        input.copy_(late)
        assert_like(linear, late, layer(input))


@pytest.mark.parametrize("count", [1, 5, 40])
def test_a_graph_sees_new_inputs_and_new_states(count):
    layer = Linear.from_linear(ternary_linear(), "pq2_0")
    input = tokens(count, 512)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = layer(-input).neg()
    for seed in (1, 2):
        linear = ternary_linear(seed=seed)
        layer.load_state_dict(Linear.from_linear(linear, "pq2_0").state_dict())
        input.copy_(tokens(count, 512))
        graph.replay()
        assert_like(linear, -input, -output)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiles_without_a_break(mode):
    model = torch.nn.Sequential(
        Linear.from_linear(ternary_linear(), "pq2_0"),
        torch.nn.ReLU(),
        Linear.from_linear(ternary_linear(256, 64), "q4_0"),
    )
    compiled = torch.compile(model, fullgraph=True, mode=mode)
    with torch.no_grad():
        for count in (2, 2, 2, 30, 30, 30):
            input = tokens(count, 512)
            assert torch.equal(compiled(input), model(input))


def test_is_saved_copied_and_moved():
    layer = Linear.from_linear(ternary_linear(), "q4_0")
    input = tokens(2, 512)
    expected = layer(input)
    assert list(layer.state_dict()) == ["weight_q4_0", "bias"]
    restored = Linear(512, 256, device="cuda", type="q4_0")
    assert not restored(input).any()
    restored.load_state_dict(layer.state_dict())
    torch.save(layer, file := io.BytesIO())
    unpickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (restored, unpickled, copy.deepcopy(layer), layer.cpu().cuda()):
        assert torch.equal(other(input), expected)


def test_misuse_is_refused():
    layer = Linear.from_linear(ternary_linear(), "q4_0")
    with pytest.raises(RuntimeError, match="weight_q4_k"):
        Linear(512, 256, type="q4_k").load_state_dict(layer.state_dict())
    with pytest.raises(ValueError, match=r"must have \[2, 512\]"):
        layer(tokens(2, 256))
    with pytest.raises(ValueError, match="float64"):
        layer(tokens(512, dtype=torch.float64))
    with pytest.raises(ValueError, match="input is not on a CUDA device"):
        layer(tokens(512).cpu())
    with pytest.raises(RuntimeError, match="autograd"):
        layer(tokens(512).requires_grad_()).sum().backward()
    with pytest.raises(ValueError, match="move it to a CUDA device"):
        layer.cpu()(tokens(512))
