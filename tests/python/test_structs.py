"""The ctypes declarations must be laid out as the C compiler lays out the headers'."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
from thinbit import _engine_api, _kernel_api, kernels

INCLUDE = Path(__file__).resolve().parents[2] / "include"


def compile_claims(header, claims):
    source = f"#include <thinbit/{header}>\n" + "".join(f"_Static_assert({c});\n" for c in claims)
    command = ["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("header", "module", "count"), [("engine.h", _engine_api, 10), ("kernels.h", _kernel_api, 5)]
)
def test_every_struct_matches_its_header(header, module, count):
    text = (INCLUDE / "thinbit" / header).read_text()
    names = re.findall(r"typedef struct thinbit_(\w+) \{", text)
    assert len(names) >= count
    claims = []
    for name in names:
        struct, c_name = getattr(module, name.title().replace("_", "")), f"thinbit_{name}"
        claims.append(f"sizeof({c_name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            claims += [
                f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}",
                f"sizeof((({c_name}*)0)->{field}) == {ctypes.sizeof(kind)}",
            ]
        if hasattr(struct, "size"):  # a later field must not fall into padding at the end
            last = getattr(struct, struct._fields_[-1][0])
            assert last.offset + last.size == ctypes.sizeof(struct)
    compile_claims(header, claims)


def test_the_kernels_constants_match_their_header():
    claims = [f"THINBIT_{each.name} == {each.value}" for each in _kernel_api.Dtype]
    compile_claims("kernels.h", [*claims, f"THINBIT_PAGE_POSITIONS == {kernels.PAGE_POSITIONS}"])
