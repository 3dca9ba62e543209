"""Writes reference.safetensors with the reference library."""

from pathlib import Path

import torch
from safetensors.torch import save_file

save_file(
    {
        "matrix": torch.tensor([[1.0, -2.0], [0.5, 4.0]]),
        "half": torch.tensor([1.0, -2.0], dtype=torch.bfloat16),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
    },
    Path(__file__).parent / "reference.safetensors",
    metadata={"format": "pt"},
)
