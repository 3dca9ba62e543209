"""Writes the fixtures of this folder with torch.save, and what PyTorch says they hold."""

import json
import os
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
    torch.uint16: "U16",
    torch.float8_e4m3fn: "F8_E4M3",
}


class Command:
    def __reduce__(self) -> tuple[Any, ...]:
        return os.getcwd, ()


def describe(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.copy_(tensor.detach().reshape(-1))
    return {
        "Name": name,
        "DType": DTYPES[tensor.dtype],
        "Shape": list(tensor.shape),
        "Hex": bytes(flat.view(torch.uint8).tolist()).hex(),
    }


def main() -> None:
    torch.manual_seed(0)
    base = torch.randn(4, 5, 6)
    state: dict[str, Any] = torch.nn.Linear(3, 2).state_dict()
    state.update({name: (torch.rand(2, 3) * 9).to(d) for d, name in DTYPES.items()})
    tagged: Any = torch.randn(2)
    tagged.note = "an attribute"
    state.update(
        base=base,
        tied=base,
        offset=base[2],
        permuted=base.permute(2, 0, 1),
        sliced=base[1:, ::2, 1:4],
        column=base[:, 3, 2],
        expanded=torch.arange(4).expand(3, 4),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
        parameter=torch.nn.Parameter(torch.randn(2, 2)),
        tagged=tagged,
    )
    want = [describe(name, tensor) for name, tensor in state.items()]
    want.append(describe("nested.w", base[0].T))
    state.update(nested=OrderedDict(w=base[0].T), step=7, history=[torch.ones(3)])

    torch.save(state, HERE / "zip.bin")
    torch.save(state, HERE / "protocol4.bin", pickle_protocol=4)
    torch.save(state, HERE / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save({"w": base, "x": Command()}, HERE / "code.bin")
    torch.save(torch.nn.Linear(1, 1), HERE / "module.bin")
    torch.save({"w": torch.zeros(1).expand(1 << 20, 1 << 20)}, HERE / "huge.bin")
    lines = ",\n".join(json.dumps(tensor) for tensor in want)
    (HERE / "want.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
