"""The cases `train` and `options`: speed and memory of training, against Trainer."""

import argparse
from dataclasses import replace
from pathlib import Path

from harness import Failure, Harness, Json, say
from report import NONE, Table, megabytes, ratio, spread
from training import MODELS, Job, Side, adapter_folder, model_folder

NO_DROPOUT: dict[str, Json] = {
    "opt": {"dropout": 0.0},
    "distilgpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}

# The largest difference in any step's loss. Sixteen-bit types keep two or three digits, and the
# two sides' 8-bit codes round differently.
EXACT, ROUNDED, QUANTIZED = 1e-4, 2e-2, 1e-1

OPTIONS: dict[str, Json] = {
    "full": {},
    "recompute": {"recompute": True},
    "adafactor": {"optimizer": "adafactor"},
    "adamw8bit": {"optimizer": "adamw8bit"},
    "lora": {"adapter": True},
    "lora-bf16": {"adapter": True, "quantize": "bf16"},
    "lora-int8": {"adapter": True, "quantize": "int8"},
    "fp16": {"precision": "fp16"},
}


def precisions(device: str) -> list[str]:
    """Leaves out bf16 on a CPU without it, where PyTorch takes many minutes a step."""
    fast = device != "cpu" or "_bf16" in Path("/proc/cpuinfo").read_text()
    return ["fp32", "bf16"] if fast else ["fp32"]


def make_job(
    h: Harness, args: argparse.Namespace, model: str, keys: Json, folder: Path
) -> Job:
    """Spells out each key whose default could differ between the sides."""
    base, keys = model_folder(h, model), dict(keys)
    kind = keys.pop("optimizer", "adamw")
    step = {
        "model": adapter_folder(h, model) if keys.pop("adapter", False) else base,
        "steps": args.warmup + args.steps,
        "device": args.device,
        "threads": h.cores,
        "optimizer": {"type": kind, "lr": 1e-4, "weight_decay": 0.0, "clip": 1.0},
        "schedule": {"type": "constant", "warmup": 0},
    }
    return Job(h, base, step | keys, args.rows, args.length, args.warmup, folder)


def race(job: Job, repeats: int, peer_repeats: int) -> tuple[Side, Side]:
    """Runs the sides in turn."""
    ours, theirs = Side(), Side()
    for turn in range(repeats):
        job.run_flow(ours)
        if turn < peer_repeats:
            job.run_peer(theirs)
            if ours.tokens != theirs.tokens:
                raise Failure(
                    f"the steps' tokens differ: {ours.tokens}, {theirs.tokens}"
                )
    return ours, theirs


def loss_difference(step: Json, ours: Side, theirs: Side) -> float:
    """Returns the largest difference in loss, and fails if rounding cannot explain it."""
    bound = EXACT if step["precision"] == "fp32" and "quantize" not in step else ROUNDED
    if step.get("quantize") == "int8":
        bound = QUANTIZED
    elif step["optimizer"]["type"] == "adamw8bit":
        bound = ROUNDED
    gaps = [abs(a - b) for a, b in zip(ours.losses, theirs.losses, strict=True)]
    if not all(gap <= bound for gap in gaps):
        raise Failure(f"losses differ by over {bound}: {ours.losses}, {theirs.losses}")
    return max(gaps)


def add_row(
    table: Table, name: str, job: Job, model: str, repeats: int, peer_repeats: int
) -> None:
    """Measures a job on both sides, and checks that they compute the same."""
    say(name)
    estimate = job.prepare()
    ours, theirs = race(job, repeats, peer_repeats)
    gap = None
    if peer_repeats and model in NO_DROPOUT:
        # The sides draw dropout differently, so the check is a short run without it.
        step = job.step | {"config": NO_DROPOUT[model], "steps": 3}
        gap = loss_difference(step, *race(replace(job, step=step, rows=1), 1, 1))
    elif peer_repeats:
        gap = loss_difference(job.step, ours, theirs)
    tabulate(table, name, (ours, theirs), estimate, gap)


def tabulate(
    table: Table, name: str, race: tuple[Side, Side], estimate: int, gap: float | None
) -> None:
    """Adds the row for a finished race."""
    ours, theirs = race
    speeds = ours.tokens_per_s, theirs.tokens_per_s
    error = estimate / max(ours.peak_bytes) - 1
    cells = [name, spread(speeds[0]), spread(speeds[1]), ratio(*speeds)]
    cells += [megabytes(ours.peak_bytes), megabytes(theirs.peak_bytes)]
    cells += [f"{megabytes([estimate])} ({error:+.0%})"]
    cells += [NONE if gap is None else f"{gap:.0e}"]
    sides = {"flow": vars(ours), "peer": vars(theirs)}
    table.add(cells, **sides, estimate_bytes=estimate, loss_difference=gap)


def new_table(h: Harness, args: argparse.Namespace, title: str, first: str) -> Table:
    """Gets flow ready, and starts a table."""
    h.set_up()
    return Table(
        f"{title}: {args.rows} rows of {args.length} on {args.device}, "
        f"{args.steps} steps after {args.warmup} of warm-up, against Trainer",
        [first, "flow tokens/s", "peer tokens/s", "ratio", "flow peak MB"]
        + ["peer peak MB", "flow check's estimate", "largest loss difference"],
    )


def train(h: Harness, args: argparse.Namespace) -> Table:
    """Full training of each model in each precision, with the model's own dropout."""
    table = new_table(h, args, "Training", "model")
    for model in args.models or MODELS:
        for precision in args.precisions or precisions(args.device):
            name = f"{model}, {precision}"
            with table.row(name), h.scratch() as folder:
                job = make_job(h, args, model, {"precision": precision}, folder)
                add_row(table, name, job, model, args.repeats, args.peer_repeats)
    return table


def options(h: Harness, args: argparse.Namespace) -> Table:
    """Each way to save memory, on one model."""
    table = new_table(h, args, f"Options, {args.model} in {args.precision}", "option")
    for name in args.options or OPTIONS:
        keys = {"precision": args.precision} | OPTIONS[name]
        # On a CPU, Trainer has no fp16 with loss scaling.
        absent = keys["precision"] == "fp16" and args.device == "cpu"
        absent |= keys.get("quantize") == "bf16" and "bf16" not in precisions(
            args.device
        )
        with table.row(name), h.scratch() as folder:
            job = make_job(h, args, args.model, keys, folder)
            peer_repeats = 0 if absent else args.peer_repeats
            add_row(table, name, job, args.model, args.repeats, peer_repeats)
    return table
