"""The peer's side of the data cases: datasets with tokenizers, and the check of every id."""

import os
import time
from itertools import zip_longest
from pathlib import Path

import datasets
import pyarrow.compute as pc
from data_cases import texts
from harness import Json, serve
from transformers import AutoTokenizer


def build(
    files: list[str], tokenizer: str, folder: str, processes: int, keep: bool
) -> Json:
    """Turns .jsonl.zst into Arrow. The time leaves out Python's start and the imports."""
    os.environ["TOKENIZERS_PARALLELISM"] = "true" if processes == 1 else "false"
    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    start = time.perf_counter()
    backend = AutoTokenizer.from_pretrained(tokenizer).backend_tokenizer
    backend.no_truncation()
    backend.no_padding()

    def encode(batch: list[str]) -> Json:
        # The ids of tokenizer(text), without the offsets and masks that slow it.
        return {"input_ids": [e.ids for e in backend.encode_batch_fast(batch)]}

    workers = processes if processes > 1 else None
    try:
        text = datasets.load_dataset(
            "json", data_files=files, split="train", cache_dir=folder, num_proc=workers
        )
    except datasets.exceptions.DatasetGenerationError:
        if len(files) > 1:
            raise
        # Its JSON reader refuses the one huge record of `scaling`.
        text = datasets.Dataset.from_dict({"text": list(texts([Path(files[0])]))})
    ids = text.map(
        encode,
        batched=True,
        batch_size=250,
        input_columns="text",
        remove_columns=text.column_names,
        features=datasets.Features(input_ids=datasets.List(datasets.Value("int32"))),
        new_fingerprint="ids",  # saves hashing the tokenizer
        num_proc=workers,
    )
    seconds = time.perf_counter() - start
    # map has written Arrow files already; this copy is only for the check.
    if keep:
        ids.save_to_disk(f"{folder}/saved")
    return {"seconds": seconds}


def compare(ours: str, theirs: str) -> Json:
    """Opens both sides' shards with load_from_disk, and compares each document's ids."""
    sides = [
        datasets.load_from_disk(folder).with_format("arrow").iter(batch_size=1000)
        for folder in (ours, theirs)
    ]
    documents = tokens = 0
    for a, b in zip_longest(*sides):
        if a is None or b is None or len(a) != len(b):
            return {"difference": "the numbers of documents differ"}
        left = a["input_ids"].cast(b["input_ids"].type)
        if not left.equals(b["input_ids"]):
            at = next(i for i in range(len(a)) if left[i] != b["input_ids"][i])
            return {"difference": f"the ids of document {documents + at} differ"}
        documents += len(a)
        tokens += pc.sum(pc.list_value_length(left)).as_py()
    return {"documents": documents, "tokens": tokens}


if __name__ == "__main__":
    serve({"build": build, "compare": compare})
