"""Writes tests/formats/data: what the `gguf` and `safetensors` packages make of seeded inputs.

`gguf` does not decode most low-bit types, so decode_low_bit() and decode_ptq1_0() follow
their published description, one weight at a time.
"""

from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy

DATA = Path(__file__).resolve().parents[1] / "formats" / "data"
ROWS = 3

# Where each block keeps its fp16 scales.
PACKAGE_TYPES = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}

# Weights and bytes in a block, the offsets of its scale and codes, and the value of each code.
LOW_BIT_TYPES = {
    "q1_0": (128, 18, 0, 2, [-1, 1]),
    "q2_0": (64, 18, 0, 2, [-1, 0, 1, 2]),
    "q2_0_g128": (128, 34, 0, 2, [-1, 0, 1, 2]),
    "tq2_0_g128": (128, 34, 32, 0, [-1, 0, 1, 0]),
    "pq2_0": (128, 34, 0, 2, [-1, 0, 1, 2]),
}

SWEPT_TYPES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "mxfp4", "nvfp4"]
SWEEP_WEIGHTS = 2**18


def random_blocks(rng, weights, size, scale_offsets):
    """Rows of random bytes with finite scales, one of them subnormal."""
    count = ROWS * (3 if weights < 128 else 1)
    blocks = rng.integers(0, 256, (count, size), dtype=np.uint8)
    for offset in scale_offsets:
        scales = rng.normal(0, 1, (count, 1)).astype(np.float16)
        scales[1] = 3e-6
        blocks[:, offset : offset + 2] = scales.view(np.uint8)
    return blocks


def decode_low_bit(blocks, weights, scale_offset, codes_offset, levels):
    bits = len(levels) // 2
    values = []
    for block in blocks:
        scale = np.float32(block[scale_offset : scale_offset + 2].view(np.float16)[0])
        for i in range(weights):
            code = int(block[codes_offset + i * bits // 8]) >> (i * bits % 8) & (len(levels) - 1)
            values.append(scale * np.float32(levels[code]))
    return np.array(values, dtype=np.float32).reshape(ROWS, -1)


def add_package_type(writer, name, rows):
    kind = gguf.GGMLQuantizationType[name.upper()]
    writer.add_tensor(name, rows, raw_dtype=kind)
    writer.add_tensor(f"{name}.decoded", gguf.dequantize(rows, kind))


def add_decodings(writer, rng):
    for name, scale_offsets in PACKAGE_TYPES.items():
        weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
        blocks = random_blocks(rng, weights, size, scale_offsets)
        add_package_type(writer, name, blocks.reshape(ROWS, -1))

    floats = rng.normal(0, 1, (ROWS, 7)).astype(np.float32)
    floats[0] = [0, -0.0, 6e-8, -3e-6, 65504, np.inf, -np.inf]
    for name in ["f16", "bf16", "f32"]:
        kind = gguf.GGMLQuantizationType[name.upper()]
        add_package_type(writer, name, gguf.quantize(floats, kind).view(np.uint8))

    # One file cannot hold several meanings of type id 42, so these blocks go in as metadata.
    for name, (weights, size, scale_offset, codes_offset, levels) in LOW_BIT_TYPES.items():
        blocks = random_blocks(rng, weights, size, [scale_offset])
        writer.add_array(name, blocks.tobytes())
        decoded = decode_low_bit(blocks, weights, scale_offset, codes_offset, levels)
        writer.add_tensor(f"{name}.decoded", decoded)


def decode_ptq1_0(blocks):
    values = []
    for block in blocks:
        scale = np.float32(block[26:].view(np.float16)[0])
        for first_byte, width, weights in [(0, 16, 80), (16, 8, 40), (24, 2, 8)]:
            for i in range(weights):
                fraction = int(block[first_byte + i % width]) * 3 ** (i // width) & 255
                values.append(scale * np.float32((fraction * 3 >> 8) - 1))
    return np.array(values, dtype=np.float32).reshape(ROWS, -1)


def add_ternary_types(writer, rng):
    for name, size in [("tq1_0", 54), ("tq2_0", 66)]:
        add_package_type(writer, name, random_blocks(rng, 256, size, [size - 2]))
    blocks = random_blocks(rng, 128, 28, [26])
    writer.add_array("ptq1_0", blocks.tobytes())
    writer.add_tensor("ptq1_0.decoded", decode_ptq1_0(blocks))

    values = (rng.integers(-1, 2, (ROWS, 256)) * rng.random((ROWS, 1))).astype(np.float32)
    values[1] = rng.integers(-4, 5, 256) / 4  # not ternary, and with ties
    writer.add_tensor("ternary", values)
    for name in ["tq1_0", "tq2_0"]:
        kind = gguf.GGMLQuantizationType[name.upper()]
        writer.add_tensor(f"ternary.{name}", gguf.quantize(values, kind), raw_dtype=kind)


def add_table_types(writer, rng):
    for name, weights, size in [("iq4_nl", 32, 18), ("iq4_xs", 256, 136)]:
        add_package_type(writer, name, random_blocks(rng, weights, size, [0]).reshape(ROWS, -1))


def sweep_hash(kind):
    """Hashes the values of enough random blocks to use every entry and scale code.

    tests/formats/table_types_test.cpp makes the same blocks, and checks that they do.
    """
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    shape = (SWEEP_WEIGHTS // weights, size)
    words = np.random.RandomState(1).randint(0, 2**32, shape, np.uint32)  # as std::mt19937
    with np.errstate(all="ignore"):
        values = gguf.dequantize(words.astype(np.uint8), kind).ravel()
    digest = 0xCBF29CE484222325
    for bits in np.where(np.isnan(values), 0, values.view(np.uint32)).tolist():
        digest = (digest ^ bits) * 0x100000001B3 % 2**64
    return digest


def add_swept_types(writer, rng):
    for name in SWEPT_TYPES:
        kind = gguf.GGMLQuantizationType[name.upper()]
        blocks = random_blocks(rng, *gguf.GGML_QUANT_SIZES[kind], [0])
        if name == "iq1_m":
            blocks[:, -1] &= 0xBF  # keeps the scale finite
        if name == "mxfp4":
            blocks[:, 0] &= 0xBF  # keeps the weights finite
        add_package_type(writer, name, blocks.reshape(ROWS, -1))
        writer.add_uint64(f"{name}.sweep", sweep_hash(kind))


def add_encodings(writer, rng):
    values = rng.normal(0, 1, (24, 32)) * 10 ** rng.uniform(-7, 3, (24, 1))
    values[0] = 0
    values[1] = -0.0
    values[2] = [127, *np.arange(-15, 16) + 0.5]  # q8_0 ties
    values[3] = [-8, *np.arange(-15, 16) / 2]  # q4_0 ties
    values[4] = [1, -1] * 16  # the extreme has both signs
    values[5] = [-1, 1] * 16
    values[6] = [127, *[np.nextafter(np.float32(0.5), np.float32(0))] * 31]
    values = values.astype(np.float32)
    writer.add_tensor("plain", values)
    for name in ["q8_0", "q4_0", "bf16"]:
        kind = gguf.GGMLQuantizationType[name.upper()]
        writer.add_tensor(f"plain.{name}", gguf.quantize(values, kind), raw_dtype=kind)


def add_values(writer):
    for bits in [8, 16, 32, 64]:
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 1)
        getattr(writer, f"add_int{bits}")(f"i{bits}", -(2 ** (bits - 1)))
    writer.add_float32("f32.value", 1e-6)
    writer.add_float64("f64.value", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("strings", ["a", "", "né\n"])
    writer.add_array("integers", [1, -2, 3, 4, 5])
    writer.add_array("floats", [0.5, -2.0])
    writer.add_array("bools", [True, False])


def main():
    rng = np.random.default_rng(1)
    writer = gguf.GGUFWriter(DATA / "oracle.gguf", "none")
    add_values(writer)
    add_decodings(writer, rng)
    add_encodings(writer, rng)
    add_ternary_types(writer, rng)
    add_table_types(writer, rng)
    add_swept_types(writer, rng)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    tensors = {
        "matrix": np.arange(6, dtype=np.float16).reshape(2, 3),
        "vector": np.array([0.5, -1], dtype=np.float32),
        "scalar": np.array(7, dtype=np.float32),
    }
    safetensors.numpy.save_file(tensors, DATA / "oracle.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
