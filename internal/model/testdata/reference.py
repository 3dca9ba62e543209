"""What transformers computes on rows like the trainer's: losses, logits, gradients and steps."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence

Row = dict[str, Any]
STEPS, NO_LABEL = 20, -100


def documents(rows: list[Row], key: str, isolate: bool = True) -> list[Any]:
    """Cuts one column of the rows into sequences."""
    parts: list[Any] = []
    for row in rows:
        values = torch.tensor(row[key])
        parts += values.split(row["Lengths"]) if isolate else [values]
    return parts


def own_labels(row: Row) -> list[int]:
    mask = row.get("Mask") or [True] * len(row["IDs"])
    return [
        i if wanted else NO_LABEL for i, wanted in zip(row["IDs"], mask, strict=False)
    ]


def run(model: Any, rows: list[Row], isolate: bool = True) -> tuple[Any, Any]:
    """Gives the model a padded batch with a document a row. Returns its output and the batch."""
    rows = [{"Labels": own_labels(row)} | row for row in rows]
    rows = [row | {"Real": [1] * len(row["IDs"])} for row in rows]

    def padded(key: str, value: int) -> Any:
        return pad_sequence(documents(rows, key, isolate), True, value)

    batch = {
        "input_ids": padded("IDs", 0),
        "attention_mask": padded("Real", 0),
        "labels": padded("Labels", NO_LABEL),
    }
    if "Segments" in rows[0]:
        batch["token_type_ids"] = padded("Segments", 0)
    if hasattr(getattr(model, "cls", None), "seq_relationship"):
        batch["next_sentence_label"] = torch.tensor(
            [n for r in rows for n in r["Next"]]
        )
    return model(**batch), batch


def token_logits(output: Any) -> Any:
    return output.get("logits", output.get("prediction_logits"))


def forward(model: Any, rows: list[Row], isolate: bool = True) -> tuple[Any, Any]:
    """Returns the model's own loss, and the logits of every real token."""
    output, batch = run(model, rows, isolate)
    return output.loss, token_logits(output)[batch["attention_mask"] == 1].float()


def scores(model: Any, rows: list[Row]) -> dict[str, Any]:
    """The trainer's Scores, for an encoder."""

    def grade(logits: Any, labels: Any) -> list[Any]:
        logits, labels = logits[labels != NO_LABEL], labels[labels != NO_LABEL]
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        return [loss.item(), len(labels), int((logits.argmax(1) == labels).sum())]

    output, batch = run(model, rows)
    values = grade(token_logits(output), batch["labels"])
    if "next_sentence_label" in batch:
        values += grade(output.seq_relationship_logits, batch["next_sentence_label"])
    keys = ["Sum", "Targets", "Correct", "NextSum", "Pairs", "NextCorrect"]
    return dict(zip(keys, values, strict=False))


def gradients(model: Any, rows: list[Row], autocast: bool) -> dict[str, Any]:
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss, _ = forward(model, rows)
    loss.backward()
    return {k: p.grad for k, p in model.named_parameters() if p.grad is not None}


def train(model: Any, batches: list[list[Row]], kind: str, lr: float) -> list[float]:
    """Decay and clipping are strong, so that getting either wrong shows in the losses."""
    decayed: list[Any] = []
    spared: list[Any] = []
    for name, p in model.named_parameters():
        if p.requires_grad:
            tables = ("embed_", "embeddings", "wte", "wpe", "tokens_delta")
            embedding = any(s in name for s in tables)
            (spared if p.dim() == 1 or embedding else decayed).append(p)
    groups = [
        {"params": decayed, "weight_decay": 0.1},
        {"params": spared, "weight_decay": 0.0},
    ]
    optimizer: Any
    if kind == "adamw":
        optimizer = torch.optim.AdamW(groups, lr, (0.8, 0.95), eps=1e-6, fused=True)
    else:
        # A key's bias has no gradient but rounding noise, which the default eps scales up to a
        # full update. GPT-2 clips that together with the other biases, so transformers' own
        # attention kernels disagree with each other there unless eps covers the noise.
        eps = 1e-12 if model.config.model_type == "gpt2" else 1e-30
        optimizer = tf.Adafactor(
            groups, lr=lr, eps=(eps, 1e-3), scale_parameter=False, relative_step=False
        )
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = run(model, batches[step % len(batches)])[0].loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(decayed + spared, 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses


def greedy(model: Any, ids: list[int]) -> dict[str, Any]:
    prompt = torch.tensor([ids])
    text = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        min_new_tokens=24,
        max_new_tokens=24,
    )
    return {"Prompt": ids, "Greedy": text[0, len(ids) :].tolist()}


def expect(
    load: Callable[[], Any],
    batches: list[list[Row]],
    lr: float,
    folder: Path,
    in_bf16: Any = None,
) -> dict[str, Any]:
    """Writes expected.safetensors, and returns the content of expected.json."""
    model, rows = load(), batches[0]
    exact = gradients(model, rows, False)
    with in_bf16 or contextlib.nullcontext():
        rounded = gradients(model, rows, True)
    error = sum((exact[k] - rounded[k]).square().sum() for k in exact)
    with torch.no_grad():
        loss, logits = forward(model, rows)
        save_file(exact | {"logits": logits}, folder / "expected.safetensors")
        expected = {
            "Loss": loss.item(),
            "AutocastError": float(error) ** 0.5,
            "Parameters": sum(g.numel() for g in exact.values()),
        }
        if "Labels" in rows[0]:
            expected["Scores"] = scores(model, rows)
        else:
            expected |= greedy(model, rows[0]["IDs"][4:11])
    del exact, rounded
    return expected | {"AdamW": train(model, batches, "adamw", lr)}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value) + "\n")
