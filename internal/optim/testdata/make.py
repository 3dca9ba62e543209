"""Writes schedules.json: the rate that transformers gives each step of a run."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import get_scheduler

PEAK, TOTAL = 1e-3, 40
CASES: list[tuple[dict[str, Any], str, int, dict[str, Any]]] = [
    ({"Type": "constant", "Warmup": 4}, "constant_with_warmup", 4, {}),
    ({"Type": "linear", "Warmup": 0.11}, "linear", 5, {}),
    ({"Type": "linear", "MinLR": 1e-4}, "polynomial", 0, {"lr_end": 1e-4}),
    ({"Type": "cosine", "Warmup": 1}, "cosine", 1, {}),
    (
        {"Type": "cosine", "Warmup": 0.003, "MinLR": 5e-5},
        "cosine_with_min_lr",
        1,
        {"min_lr": 5e-5},
    ),
    ({"Type": "wsd", "Warmup": 3}, "warmup_stable_decay", 3, {"num_decay_steps": 4}),
    (
        {"Type": "wsd", "Warmup": 3, "Decay": 0.25, "MinLR": 1e-4},
        "warmup_stable_decay",
        3,
        {"num_decay_steps": 10, "min_lr_ratio": 0.1},
    ),
]

cases = []
for schedule, name, warmup, extra in CASES:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=PEAK)
    scheduler = get_scheduler(name, optimizer, warmup, TOTAL, extra)
    rates = []
    for _ in range(TOTAL):
        rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    cases.append({"Schedule": schedule, "Peak": PEAK, "Rates": rates})
(Path(__file__).parent / "schedules.json").write_text(json.dumps(cases) + "\n")
