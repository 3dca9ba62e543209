"""Answers the tagged tests with what transformers does: a line of JSON in, a line out."""

import functools
import hashlib
import json
import struct
import sys
from typing import Any

import tokenizers
import transformers


@functools.lru_cache(maxsize=16)
def load(folder: str, add: tuple[str, ...]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(list(add))
    return tokenizer


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def digest_ids(ids: list[int]) -> str:
    return digest(struct.pack(f"<{len(ids)}i", *ids))


def decoded(tokenizer: Any, ids: list[int]) -> str:
    """Decodes with and without special tokens, and backwards to meet broken sequences."""
    return "|".join(
        [
            tokenizer.decode(ids),
            tokenizer.decode(ids, skip_special_tokens=True),
            tokenizer.decode(ids[::-1]),
        ]
    )


def answer(request: dict[str, Any]) -> list[str]:
    if request["Want"] == "version":
        return [transformers.__version__, tokenizers.__version__]
    tokenizer = load(request["Folder"], tuple(request["Add"] or ()))
    if request["Want"] == "pairs":
        texts = request["Texts"]
        pairs = tokenizer(
            texts[::2],
            texts[1::2],
            truncation=True,
            max_length=request["Length"],
            return_token_type_ids=True,
        )
        both = zip(pairs["input_ids"], pairs["token_type_ids"], strict=True)
        return [" ".join(map(str, ids + types)) for ids, types in both]
    if request["NoOffsets"]:
        tokenizer("")  # switches the backend's truncation and padding off
        encodings = tokenizer.backend_tokenizer.encode_batch_fast(request["Texts"])
        return [digest_ids(encoding.ids) for encoding in encodings]
    rows = tokenizer(request["Texts"], return_attention_mask=False)["input_ids"]
    if request["Want"] == "digests":
        return [digest_ids(ids) for ids in rows]
    if request["Want"] == "ids":
        return [" ".join(map(str, ids)) for ids in rows]
    if request["Want"] == "template":
        return [tokenizer.chat_template or ""]
    return [decoded(tokenizer, ids) for ids in rows]


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    for line in sys.stdin.buffer:
        print(json.dumps(answer(json.loads(line))), flush=True)
