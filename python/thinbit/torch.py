"""A quantised stand-in for torch.nn.Linear, for inference. See docs/python-kernels.md."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from thinbit import kernels
from thinbit._library import InvalidArgumentError

__all__ = ["Linear"]

# An operator takes tensors and not objects, so it finds a weight by the address of its memory.
_weights: "weakref.WeakValueDictionary[int, kernels.Weight]" = weakref.WeakValueDictionary()


def _new_output(input: torch.Tensor, packed: torch.Tensor, out_features: int) -> torch.Tensor:
    return input.new_empty((*input.shape[:-1], out_features))


def _multiply(input: torch.Tensor, packed: torch.Tensor, out_features: int) -> torch.Tensor:
    if not packed.is_cuda:
        raise InvalidArgumentError(f"the layer is on {packed.device}: move it to a CUDA device")
    weight = _weights.get(packed.data_ptr())
    if weight is None:
        raise InvalidArgumentError("the layer's buffer was copied: use copy.deepcopy() or to()")
    tokens = input.detach().reshape(-1, input.shape[-1]).contiguous()
    if tokens.data_ptr() % (4 * tokens.element_size()) != 0:
        tokens = tokens.clone()
    output = _new_output(input, packed, out_features)
    with torch.cuda.device(packed.device):
        weight.matmul(tokens, out=output.view(-1, out_features))
    return output


_linear = torch.library.custom_op("thinbit::linear", _multiply, mutates_args=())
_linear.register_fake(_new_output)


def _repack(layer: "Linear", _incompatible_keys: object = None) -> None:
    layer._pack(layer.packed.device)


class Linear(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """input @ weight.T + bias, with a weight of a GGUF tensor type. It starts as zeros.

    Its state is the weight's GGUF blocks and a float32 bias, which stay on the host. Moving the
    layer to a card, or loading a state, packs them into the buffer `packed`.
    """

    packed: torch.Tensor
    bias: torch.Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        *,
        type: str = "q4_0",
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.tensor_type = type.lower()
        row_bytes = kernels.weight_bytes(type, out_features, in_features)[0] // out_features
        # Several types have one size, so the name keeps a state of another from being loaded.
        blocks = torch.zeros((out_features, row_bytes), dtype=torch.uint8, device="cpu")
        self.register_buffer(f"weight_{self.tensor_type}", blocks)
        zeros = torch.zeros(out_features, dtype=torch.float32, device="cpu")
        self.register_buffer("bias", zeros if bias else None)
        nothing = torch.empty(0, dtype=torch.uint8, device=device)
        self.register_buffer("packed", nothing, persistent=False)
        self.register_load_state_dict_post_hook(_repack)
        _repack(self)

    @classmethod
    def from_blocks(
        cls,
        type: str,
        in_features: int,
        out_features: int,
        blocks: kernels.HostArray,
        bias: torch.Tensor | None = None,
    ) -> "Linear":
        """From a GGUF tensor's bytes. The layer is on the CPU until it is moved."""
        layer = cls(in_features, out_features, bias is not None, "cpu", type=type)
        data = bytearray(memoryview(blocks))
        if len(data) != layer.blocks.numel():
            raise InvalidArgumentError(
                f"{out_features} x {in_features} weights of type {type} take "
                f"{layer.blocks.numel()} bytes, not {len(data)}"
            )
        layer.blocks.view(-1).copy_(torch.frombuffer(data, dtype=torch.uint8))
        if bias is not None and layer.bias is not None:
            if bias.shape != layer.bias.shape:
                raise InvalidArgumentError(
                    f"bias has shape {list(bias.shape)}, not [{out_features}]"
                )
            layer.bias.copy_(bias.detach())
        return layer

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, type: str = "q4_0") -> "Linear":
        """Rounds a layer's weight to `type`. The result is on the same device."""
        blocks = kernels.encode(type, linear.weight.detach().to("cpu", torch.float32).numpy())
        layer = cls.from_blocks(type, linear.in_features, linear.out_features, blocks, linear.bias)
        layer.to(linear.weight.device)
        return layer

    @property
    def blocks(self) -> torch.Tensor:
        return self.get_buffer(f"weight_{self.tensor_type}")

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return _linear(input, self.packed, self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, type={self.tensor_type}"
        )

    def _pack(self, device: torch.device) -> None:
        """Keeps the memory if it can, so that graphs see a new state."""
        on_card = device.type == "cuda"
        shape = self.tensor_type, self.out_features, self.in_features
        size = kernels.weight_bytes(*shape)[1] if on_card else 0
        if (self.packed.device, self.packed.numel()) != (device, size):
            self.packed = torch.empty(size, dtype=torch.uint8, device=device)
        self._weight: kernels.Weight | None = None
        if not on_card:
            return
        with torch.cuda.device(device):
            torch.cuda.synchronize()  # packing uses a stream of its own
            self._weight = _weights[self.packed.data_ptr()] = kernels.Weight(
                *shape,
                self.blocks.cpu().numpy(),
                bias=None if self.bias is None else self.bias.to("cpu", torch.float32).numpy(),
                device=device.index,
                memory=self.packed,
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Linear":
        """Of what to(), cuda() and half() do to tensors, only a change of device concerns it."""
        device = fn(self.packed.new_empty(0)).device
        if device != self.packed.device:
            self._pack(device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        buffers = self._buffers | {"packed": self.packed.new_empty(0)}
        return {**super().__getstate__(), "_weight": None, "_buffers": buffers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _repack(self)
