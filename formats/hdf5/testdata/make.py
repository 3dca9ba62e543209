"""Writes a shard of masked BERT examples with h5py, and prints the examples as JSON Lines."""

import argparse
import json
import random
from typing import Any

import h5py
import numpy as np

CLS, SEP, MASK, FIRST_WORD = 2, 3, 4, 5


def example(rng: random.Random, length: int, vocabulary: int) -> dict[str, Any]:
    size = rng.choice([length, rng.randint(5, length)])
    middle = rng.randint(2, size - 3)
    ids = [rng.randrange(FIRST_WORD, vocabulary) for _ in range(size)]
    ids[0], ids[middle], ids[-1] = CLS, SEP, SEP
    words = [at for at in range(size) if ids[at] >= FIRST_WORD]
    labels = [-100] * size
    for at in rng.sample(words, max(1, size // 6)):
        labels[at], ids[at] = ids[at], MASK
    segments = [int(at > middle) for at in range(size)]
    return {"ids": ids, "labels": labels, "segments": segments, "next": size % 2}


def padded(rows: list[list[int]], width: int, pad: int = 0) -> Any:
    return np.array([row + [pad] * (width - len(row)) for row in rows], dtype="i4")


def write(path: str, layout: str, rows: list[dict[str, Any]], length: int) -> None:
    tables = {
        "input_ids": padded([r["ids"] for r in rows], length),
        "input_mask": padded([[1] * len(r["ids"]) for r in rows], length),
        "segment_ids": padded([r["segments"] for r in rows], length),
    }
    if layout == "colossalai":
        labels = [[max(label, -1) for label in r["labels"]] for r in rows]
        tables["masked_lm_positions"] = padded(labels, length, -1)
    else:
        width = max(1, length // 6)
        masked = [[(i, v) for i, v in enumerate(r["labels"]) if v >= 0] for r in rows]
        for part, name in enumerate(["masked_lm_positions", "masked_lm_ids"]):
            tables[name] = padded([[m[part] for m in row] for row in masked], width)
        tables["next_sentence_labels"] = np.array([r["next"] for r in rows])
        for name in ["input_mask", "segment_ids", "next_sentence_labels"]:
            tables[name] = tables[name].astype("i1")
    compression = "gzip" if layout == "nvidia" else None
    with h5py.File(path, "w") as file:
        for name, table in tables.items():
            file.create_dataset(name, data=table, compression=compression)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("layout", choices=["nvidia", "colossalai"])
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--length", type=int, default=32)
    parser.add_argument("--vocabulary", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    rows = [example(rng, args.length, args.vocabulary) for _ in range(args.rows)]
    if args.layout == "colossalai":
        for row in rows:
            row["segments"], row["next"] = [0] * len(row["ids"]), 0
    write(args.path, args.layout, rows, args.length)
    for row in rows:
        print(json.dumps(row))


if __name__ == "__main__":
    main()
