"""Trains the tiny tokenizers, and writes cases.json with what transformers makes of texts.json."""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from reference import decoded, digest, digest_ids, load
from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from variants import CHATML, LLAMA3, QWEN, VARIANTS

HERE = Path(__file__).parent
PROSE = (HERE / "prose.txt").read_text()
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>"]
BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write(name: str, files: dict[str, Any]) -> None:
    shutil.rmtree(HERE / name, ignore_errors=True)
    (HERE / name).mkdir()
    for file, value in files.items():
        if isinstance(value, Tokenizer):
            value = json.loads(value.to_str())
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"
        (HERE / name / file).write_text(value)


def byte_level(special: list[Any], pattern: str | None = None) -> Any:
    t = Tokenizer(models.BPE())
    t.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=not pattern)
    if pattern:
        cut = pre_tokenizers.Split(Regex(pattern), "isolated")
        t.pre_tokenizer = pre_tokenizers.Sequence([cut, t.pre_tokenizer])
    t.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    t.train_from_iterator([PROSE], trainer)
    return t


def byte_level_families() -> None:
    write(
        "chatml",
        {
            "tokenizer.json": byte_level(
                ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
            ),
            "tokenizer_config.json": {
                "tokenizer_class": "GPT2Tokenizer",
                "eos_token": "<|endoftext|>",
                "chat_template": CHATML,
            },
        },
    )
    roberta = byte_level([*ROBERTA, AddedToken("<mask>", lstrip=True, special=True)])
    roberta.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roberta.enable_truncation(4)
    roberta.enable_padding(length=64)
    old = json.loads(roberta.to_str())
    old["model"]["merges"] = [" ".join(pair) for pair in old["model"]["merges"]]
    del old["model"]["type"]
    old["padding"]["pad_token"] = "<pad>"
    write("roberta", {"tokenizer.json": old, "config.json": {"model_type": "roberta"}})
    end = {"content": "</s>", "normalized": True}
    write(
        "opt",
        {
            "vocab.json": old["model"]["vocab"],
            "merges.txt": "\n".join(["#version: 0.2", *old["model"]["merges"], ""]),
            "config.json": {"model_type": "opt"},
            "tokenizer_config.json": {"add_bos_token": True},
            "special_tokens_map.json": {
                **dict.fromkeys(["bos_token", "eos_token", "unk_token"], end),
                "pad_token": "<pad>",
            },
        },
    )
    llama = byte_level(["<|begin_of_text|>", "<|eot_id|>"], LLAMA3)
    llama.post_processor = processors.TemplateProcessing(
        "<|begin_of_text|> $A", special_tokens=[("<|begin_of_text|>", 0)]
    )
    spec = json.loads(llama.to_str())
    spec["model"]["ignore_merges"] = True
    spec["model"]["vocab"]["unreachable"] = 512
    config = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"}
    write("llama3", {"tokenizer.json": spec, "tokenizer_config.json": config})
    qwen = byte_level(["<|endoftext|>", "<|im_end|>"], QWEN)
    qwen.add_tokens([AddedToken("<think>", normalized=False)])
    write("qwen", {"tokenizer.json": qwen, "config.json": {"model_type": "qwen2"}})


def piece_family(name: str, special: list[str], config: dict[str, Any]) -> None:
    t = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    t.normalizer = normalizers.Replace(" ", "▁")
    # Some tokens then hold a space in the middle, as one of Gemma's does.
    t.pre_tokenizer = pre_tokenizers.Split(Regex(r">▁</|▁*\p{L}+|▁+|\n+"), "isolated")
    fallback = [f"<0x{b:02X}>" for b in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=800, special_tokens=special + fallback, show_progress=False
    )
    t.train_from_iterator([PROSE, "> </" * 9], trainer)
    t.post_processor = processors.TemplateProcessing(
        f"{special[1]} $A", special_tokens=[(special[1], 1)]
    )
    t.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    spec = json.loads(t.to_str())
    spec["pre_tokenizer"] = None
    spec["added_tokens"] = spec["added_tokens"][: len(special)]
    write(name, {"tokenizer.json": spec, "tokenizer_config.json": config})


def word_piece() -> None:
    t = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    t.normalizer = normalizers.BertNormalizer(lowercase=False)
    t.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    t.decoder = decoders.WordPiece()
    trainer = trainers.WordPieceTrainer(
        vocab_size=600, special_tokens=BERT, show_progress=False
    )
    t.train_from_iterator([PROSE, PROSE.lower()], trainer)
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    write("bert-cased", {"tokenizer.json": t, "tokenizer_config.json": config})
    lines = "".join(t.id_to_token(i) + "\n" for i in range(t.get_vocab_size()))
    write("bert", {"vocab.txt": lines, "config.json": {"model_type": "bert"}})


def unigram() -> None:
    rules = {"\t": " ", "\n": " ", "\r": " ", "\xa0": " ", "\x7f": "", "½": "1⁄2"}
    rules |= {"ﬁ": "fi", "Ａ": "A", "e\u0301": "é", "™": "TM", "\u0958": "k", "ｶ": "カ"}
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as table:
        for rule in rules.items():
            cells = (" ".join(f"{ord(c):X}" for c in side) for side in rule)
            print(*cells, sep="\t", file=table, flush=True)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(PROSE.splitlines()),
            model_writer=model,
            normalization_rule_tsv=table.name,
            vocab_size=300,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())  # type: ignore[attr-defined]
    vocab = [(s, 0.0) for s in ROBERTA] + [(p.piece, p.score) for p in proto.pieces[3:]]
    t = Tokenizer(models.Unigram(vocab, 3))
    t.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    t.pre_tokenizer = pre_tokenizers.Metaspace()
    t.decoder = decoders.Metaspace()
    config = {"model_type": "xlm-roberta"}
    write("xlm-roberta", {"tokenizer.json": t, "config.json": config})


def expect(case: dict[str, Any], texts: dict[str, list[str]]) -> dict[str, Any]:
    """Lays the case's settings over its base folder, as fixtures_test.go does."""
    with tempfile.TemporaryDirectory() as temp:
        folder = Path(temp) / case["name"]
        shutil.copytree(HERE / case["base"], folder)
        for file, changes in case.get("set", {}).items():
            path = folder / file
            if changes is None:
                path.unlink(missing_ok=True)
                continue
            value = json.loads(path.read_text()) if path.exists() else {}
            for key, new in changes.items():
                outer, _, inner = key.partition("/")
                if inner:
                    value[outer][inner] = new
                else:
                    value[key] = new
            path.write_text(json.dumps(value, sort_keys=True))
        t = load(str(folder), tuple(case.get("add", ())))
    rows = t(texts["traps"] + texts["random"])["input_ids"]
    names = ["bos", "eos", "pad", "mask", "sep", "cls", "unk"]
    ids = [getattr(t, f"{name}_token_id") for name in names]
    case = case | {
        "size": max(t.get_vocab().values()) + 1,
        "special": [-1 if i is None else i for i in ids],
        "ids": digest("".join(map(digest_ids, rows)).encode()),
        "decoded": digest("".join(decoded(t, row) for row in rows).encode()),
    }
    if case["name"] == case["base"]:
        case["traps"] = [" ".join(map(str, row)) for row in rows[: len(texts["traps"])]]
    return case


if __name__ == "__main__":
    byte_level_families()
    llama = {"tokenizer_class": "LlamaTokenizer", "legacy": False}
    piece_family("llama2", ["<unk>", "<s>", "</s>"], llama)
    gemma = {"tokenizer_class": "GemmaTokenizer"}
    piece_family("gemma", ["<pad>", "<bos>", "<eos>", "<unk>", "<end_of_turn>"], gemma)
    word_piece()
    unigram()
    texts = json.loads((HERE / "texts.json").read_text())
    texts["random"].append(PROSE)
    bases = "chatml roberta opt llama3 qwen llama2 gemma bert bert-cased xlm-roberta"
    cases = [{"name": base, "base": base} for base in bases.split()] + VARIANTS
    lines = [json.dumps(expect(case, texts), ensure_ascii=False) for case in cases]
    (HERE / "cases.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
