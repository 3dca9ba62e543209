"""The reference's side of the trainer's tagged tests, which need models too large to keep.

live.py expect MODEL FOLDER   what transformers computes with a model of the hub
live.py text MODEL FOLDER     a long English text as that model's token ids
live.py load JOBS             what transformers and peft make of folders that flow wrote
"""

import json
import random
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import peft
import torch
import transformers as tf
from huggingface_hub import snapshot_download
from reference import NO_LABEL, Row, expect, forward, write_json
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils._python_dispatch import TorchDispatchMode

LR = 5e-5
# Python's own manual is real prose that every installation has.
TEXT = " ".join(" ".join(topics[name] for name in sorted(topics)).split())


class WideProducts(TorchDispatchMode):
    """Sums bf16 products in fp32 and rounds once, as PyTorch does, but with its fp32 code.

    Its own is many times slower on a CPU that has no bf16 instructions.
    """

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        products = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
        if func in products and args[-1].dtype == torch.bfloat16:
            return func(*(a.float() for a in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


def download(name: str) -> str:
    files = ["*config.json", "model.safetensors", "tokenizer.json"]
    return str(snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*"]))


def make_row(tokenizer: Any, rng: random.Random, documents: int, masks: bool) -> Row:
    def phrase() -> str:
        at = rng.randrange(len(TEXT) - 200)
        return " ".join(TEXT[at : at + 200].split()[1 : rng.randrange(5, 9)])

    row: Row = {"IDs": [], "Lengths": []}
    if masks:
        row |= {"Labels": [], "Segments": [], "Next": []}
    for _ in range(documents):
        encoded = tokenizer(phrase(), phrase(), return_token_type_ids=True)
        ids = encoded["input_ids"]
        if masks:
            hidden = rng.sample(range(1, len(ids) - 1), 3)
            row["Labels"] += [v if i in hidden else NO_LABEL for i, v in enumerate(ids)]
            row["Segments"] += encoded["token_type_ids"]
            row["Next"].append(rng.randrange(2))
            for i in hidden:
                ids[i] = tokenizer.mask_token_id
        row["IDs"] += ids
        row["Lengths"].append(len(ids))
    return row


def write_expected(name: str, out: Path) -> None:
    folder, rng = download(name), random.Random(0)
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    kind = tf.AutoConfig.from_pretrained(folder).model_type
    encoders: dict[str, Any] = {
        "bert": tf.BertForPreTraining,
        "roberta": tf.RobertaForMaskedLM,
    }
    model_class = encoders.get(kind, tf.AutoModelForCausalLM)
    batches = [
        [make_row(tokenizer, rng, n, kind in encoders) for n in (1, 2)]
        for _ in range(20)
    ]
    if kind == "llama":
        # A document's first token has huge activations, whose rounding makes nearly all of the bf16
        # error on both sides. With only three, the ratio ranges from 0.8 to 2.4 by chance.
        batches[0] += [make_row(tokenizer, rng, 2, False) for _ in range(6)]
    expected = expect(
        lambda: model_class.from_pretrained(folder, dtype=torch.float32),
        batches,
        LR,
        out,
        WideProducts(),
    )
    more = {"Folder": folder, "Batches": batches, "LR": LR}
    write_json(out / "expected.json", expected | more)


def write_text(name: str, out: Path) -> None:
    folder = download(name)
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(TEXT).ids
    write_json(out / "text.json", {"Folder": folder, "IDs": ids})


def fill(folder: str, ids: list[int], position: int) -> list[dict[str, Any]]:
    """Runs the fill-mask pipeline, with a tokenizer whose words are the ids."""
    size = tf.AutoConfig.from_pretrained(folder).vocab_size
    words = Tokenizer(models.WordLevel({f"<{i}>": i for i in range(size)}, "<0>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=words, mask_token=f"<{ids[position]}>"
    )
    pipeline: Any = tf.pipeline("fill-mask", folder, tokenizer=tokenizer, device="cpu")
    best = pipeline(" ".join(f"<{i}>" for i in ids))
    return [{"ID": p["token"], "Probability": p["score"]} for p in best]


def load(job: dict[str, Any]) -> dict[str, Any]:
    model, report = getattr(tf, job["Class"]).from_pretrained(
        job["Model"], dtype=torch.float32, output_loading_info=True
    )
    if job["Adapter"]:
        model.resize_token_embeddings(job["Vocab"])
        model = peft.PeftModel.from_pretrained(model, job["Adapter"])
    rows = [{k: v for k, v in row.items() if v is not None} for row in job["Rows"]]
    with torch.no_grad():
        loss, logits = forward(model, rows)
    result = {
        "Loss": loss.item(),
        "Logits": logits.flatten().tolist(),
        "Missing": sorted(report["missing_keys"]),
        "Unexpected": sorted(report["unexpected_keys"]),
    }
    if job["Blank"]:
        result["Filled"] = fill(job["Model"], rows[0]["IDs"], job["Blank"])
    return result


def main() -> None:
    command, *args = sys.argv[1:]
    if command == "load":
        jobs = Path(args[0])
        results = [load(job) for job in json.loads(jobs.read_text())]
        write_json(jobs.with_name("results.json"), results)
    else:
        {"expect": write_expected, "text": write_text}[command](args[0], Path(args[1]))


if __name__ == "__main__":
    main()
