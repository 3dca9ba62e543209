"""The case `quality`: how much of the learning survives 8-bit state and an int8 base."""

import argparse
import json
from collections import Counter
from pathlib import Path

from harness import Harness, Json, say
from report import NONE, Table, megabytes
from training import LORA_RANK, model_folder, read_metrics, text_stages

LORA = {"rank": LORA_RANK, "alpha": 2 * LORA_RANK, "targets": ["all-linear"]}

# Each pair is a baseline and the run that is compared with it.
PAIRS: dict[str, dict[str, Json]] = {
    "adamw8bit": {
        "AdamW": {"optimizer": {"type": "adamw", "lr": 5e-5}},
        "8-bit AdamW": {"optimizer": {"type": "adamw8bit", "lr": 5e-5}},
    },
    "int8": {
        "LoRA": {"optimizer": {"lr": 5e-4}, "lora": LORA},
        "LoRA on int8": {"optimizer": {"lr": 5e-4}, "lora": LORA, "quantize": "int8"},
    },
}


def stages(h: Harness, args: argparse.Namespace, keys: Json, folder: Path) -> Json:
    """Fine-tunes on source code, which leaves a model of English much to learn."""
    base = model_folder(h, args.model)
    graph = text_stages(h, base, limit=2000, columns=["meta.kind"])
    graph["filter"] = {"in": "parse", "field": "meta.kind", "equals": "code"}
    graph["tokenize"]["in"] = "filter"
    graph["split"] = {"in": "tokenize", "parts": {"train": 0.8, "valid": 0.2}}
    for part, size in (("train", args.rows), ("valid", 8)):
        pack, cache = f"{part}_pack", f"{part}_cache"
        graph[pack] = {"use": "pack", "in": f"split.{part}", "length": args.length}
        graph[cache] = {"use": "cache", "in": pack, "dir": str(folder / part)}
        graph[part] = {"use": "batch", "in": cache, "size": size}
    step = {"in": "train", "model": base, "steps": args.steps, "device": args.device}
    schedule = {"type": "linear", "warmup": 0.05}
    valid = {"data": "valid", "every": "never", "batches": args.eval_batches}
    return graph | {
        "step": step | {"precision": args.precision, "schedule": schedule} | keys,
        "eval": {"in": "step", **valid},
        "checkpoint": {"in": "eval", "every": args.steps},
    }


def state_sizes(folder: Path) -> tuple[Counter[str], set[str]]:
    """Returns the bytes of each weight's saved optimizer state, and the weights held in 8 bits."""
    sizes: Counter[str] = Counter()
    quantized = set()
    (path,) = folder.glob("run/checkpoints/step-*/**/optimizer*")
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        weight = name.split(".exp_avg")[0]
        start, end = tensor["data_offsets"]
        sizes[weight] += end - start
        if tensor["dtype"] == "U8":
            quantized.add(weight)
    return sizes, quantized


def quality(h: Harness, args: argparse.Namespace) -> Table:
    """Runs each pair from the same weights, on the same batches."""
    h.set_up()
    table = Table(
        f"Quality: {args.model}, {args.steps} steps of {args.rows} rows of {args.length}, "
        f"validated on {8 * args.eval_batches} rows",
        ["run", "loss before", "loss after", "share of the baseline's fall"]
        + ["optimizer state MB", "of the baseline's, on the 8-bit tensors", "seconds"],
    )
    for pair in args.pairs or PAIRS:
        baseline: tuple[float, float, Counter[str]] | None = None
        with table.row(pair):
            for name, keys in PAIRS[pair].items():
                say(name)
                with h.scratch() as folder:
                    run = h.flow("run", stages(h, args, keys, folder), folder)
                    before, *_, after = read_metrics(folder, "eval/loss")
                    sizes, quantized = state_sizes(folder)
                baseline = baseline or (before, after, sizes)
                # From the baseline's start, so that a loss raised by quantizing earns nothing.
                share = (baseline[0] - after) / (baseline[0] - baseline[1])
                kept = sum(sizes[weight] for weight in quantized)
                full = sum(baseline[2][weight] for weight in quantized)
                cells = [name, f"{before:.4f}", f"{after:.4f}", f"{share:.1%}"]
                cells += [megabytes([sizes.total()])]
                cells += [f"{kept / full:.1%}" if full else NONE, f"{run.seconds:.0f}"]
                table.add(
                    cells,
                    loss_before=before,
                    loss_after=after,
                    share_of_fall=share,
                    state_bytes=sizes.total(),
                    quantized_state_share=kept / full if full else None,
                )
    return table
