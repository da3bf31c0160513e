"""The ctypes structs must be laid out as the C compiler lays out the header's."""

import ctypes
import re
import subprocess
from pathlib import Path

from thinbit import _engine

INCLUDE = Path(__file__).resolve().parents[2] / "include"


def test_every_struct_matches_the_header(tmp_path):
    names = re.findall(
        r"typedef struct thinbit_(\w+) \{", (INCLUDE / "thinbit/engine.h").read_text()
    )
    assert len(names) >= 10
    lines = ["#include <thinbit/engine.h>"]
    for name in names:
        struct, c_name = getattr(_engine, name.title().replace("_", "")), f"thinbit_{name}"
        lines.append(f"_Static_assert(sizeof({c_name}) == {ctypes.sizeof(struct)});")
        for field, kind in struct._fields_:
            lines += [
                f"_Static_assert(offsetof({c_name}, {field}) == {getattr(struct, field).offset});",
                f"_Static_assert(sizeof((({c_name}*)0)->{field}) == {ctypes.sizeof(kind)});",
            ]
        if hasattr(struct, "size"):  # a later field must not fall into padding at the end
            last = getattr(struct, struct._fields_[-1][0])
            assert last.offset + last.size == ctypes.sizeof(struct)
    (tmp_path / "check.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", f"-I{INCLUDE}", tmp_path / "check.c"], check=True)
