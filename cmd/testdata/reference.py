"""The Hugging Face side of the recipes' tests: it writes their inputs, and reads their results."""

import json
import pickle
import shutil
import sys
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers as tf

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 130,
}


def make(tokenizers: str) -> None:
    """Writes a small model of each recipe's architecture, and bert-domain's pickles."""
    torch.manual_seed(0)
    wide = SMALL | {"intermediate_size": 64}
    kinds: dict[str, tuple[Any, dict[str, int]]] = {
        "opt": (tf.OPTForCausalLM, SMALL | {"ffn_dim": 64}),
        "gemma": (tf.GemmaForCausalLM, wide | {"num_key_value_heads": 1}),
        "bert": (tf.BertForPreTraining, wide),
        "roberta": (tf.RobertaForMaskedLM, wide | {"type_vocab_size": 2}),
    }
    for name, (kind, sizes) in kinds.items():
        shutil.copytree(Path(tokenizers, name), name)
        vocabulary = len(tf.AutoTokenizer.from_pretrained(name))
        kind(kind.config_class(vocab_size=vocabulary, **sizes)).save_pretrained(name)

    lines = Path("data/a.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    pairs = [
        (a, b, i % 2) for i, (a, b) in enumerate(zip(texts, texts[1:], strict=False))
    ]
    for shard in range(2):
        Path(f"data/{shard}.pkl").write_bytes(pickle.dumps(pairs[shard::2]))
    Path("data/shards.txt").write_text("0.pkl\n1.pkl\n")
    Path("data/tokens.pkl").write_bytes(pickle.dumps(["river", "apples", "shadow"]))


def load(folder: str, auto: Any) -> Any:
    """Loads a result as a user would, and fails if it lacks a weight."""
    if Path(folder, "adapter_config.json").exists():
        return peft.AutoPeftModelForCausalLM.from_pretrained(folder, dtype="float32")
    model, info = auto.from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"], info
    return model.float()


@torch.no_grad()
def loss(folder: str, rows: str) -> float:
    """Returns the mean loss over a cache's targets, taking each document alone."""
    data = datasets.load_from_disk(rows)
    masked = "labels" in data.column_names
    model = load(folder, tf.AutoModelForMaskedLM if masked else tf.AutoModelForCausalLM)
    assert tf.AutoTokenizer.from_pretrained(folder)("The cat")["input_ids"]
    total, targets = 0.0, 0
    for row in data.with_format("torch"):
        row.setdefault("labels", row["input_ids"].clone())
        if "loss_mask" in row:
            row["labels"][~row["loss_mask"]] = -100
        lengths = row["seq_lengths"].tolist()
        names = sorted({"input_ids", "token_type_ids", "labels"} & set(row))
        for piece in zip(*(row[name].split(lengths) for name in names), strict=False):
            inputs = {
                name: values[None] for name, values in zip(names, piece, strict=False)
            }
            count = int((inputs["labels"][0, 0 if masked else 1 :] != -100).sum())
            if count:
                total += count * model.eval()(**inputs).loss.item()
                targets += count
    return total / targets


def fill(folder: str, text: str) -> Any:
    """Returns what the fill-mask pipeline predicts."""
    return tf.pipeline("fill-mask", folder, device="cpu")(text)


def main() -> None:
    """Answers each line of the input, [function, arguments...], so that torch is imported once."""
    answers, sys.stdout = sys.stdout, sys.stderr
    tasks: dict[str, Any] = {"make": make, "loss": loss, "fill": fill}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(tasks[name](*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
