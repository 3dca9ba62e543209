"""Changes to the tiny tokenizers that reach every setting and component. make.py reads them."""

from typing import Any

CHATML = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = LLAMA3.replace("{1,3}", "")
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t)?|\p{N}{1,3}|\s+(?!\S)|\s+"
CONFIG, FILE = "tokenizer_config.json", "tokenizer.json"
VARIANTS: list[dict[str, Any]] = []


def variant(name: str, base: str, files: dict[str, Any], *add: str) -> None:
    VARIANTS.append({"name": name, "base": base, "set": files, "add": list(add)})


def settings(name: str, base: str, **values: Any) -> None:
    variant(name, base, {CONFIG: values})


def alone(name: str, base: str, *add: str, **values: Any) -> None:
    """A tokenizer.json that no class rebuilds. model_x sets x in its model."""
    values = {k.replace("model_", "model/"): v for k, v in values.items()}
    variant(name, base, {FILE: values, CONFIG: None, "config.json": None}, *add)


def part(kind: str, **values: Any) -> dict[str, Any]:
    return {"type": kind, **values}


def pre(*parts: Any) -> dict[str, Any]:
    return part("Sequence", pretokenizers=parts)


def norm(*parts: Any) -> dict[str, Any]:
    return part("Sequence", normalizers=parts)


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Any:
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def byte_level(regex: bool = False, space: bool = False) -> dict[str, Any]:
    return part("ByteLevel", add_prefix_space=space, trim_offsets=True, use_regex=regex)


def metaspace(scheme: str, cut: bool) -> dict[str, Any]:
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def token(content: str, *flags: str) -> dict[str, Any]:
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"content": content} | {name: name in flags for name in names}


FLAGGED = {
    "900": token("<left>", "lstrip"),
    "901": token("<right>", "rstrip", "special"),
    "902": token("<both>", "lstrip", "rstrip", "normalized"),
    "903": token("solo", "single_word"),
    "904": token("FLOW", "single_word", "normalized"),
    "905": token("\n\n"),
}
for base in ("chatml", "llama3", "llama2", "gemma", "bert", "xlm-roberta"):
    settings(f"{base}-flags", base, added_tokens_decoder=FLAGGED)
    variant(f"{base}-add", base, {}, "Flowword", "naïve", "the")
    variant(f"{base}-add-spaced", base, {}, "flow word", "数据", "!?")
for base in ("chatml", "roberta", "qwen"):
    settings(f"{base}-prefix-space", base, add_prefix_space=True)
for base in ("llama2", "xlm-roberta"):
    settings(f"{base}-no-prefix-space", base, add_prefix_space=False)

settings("ignored-add-bos", "chatml", add_bos_token=True, add_eos_token=True)
settings("split-special", "chatml", split_special_tokens=True)
settings("null-bos", "chatml", bos_token=None)
settings("neox", "chatml", tokenizer_class="GPTNeoXTokenizerFast")
settings("llama-class-over-bytes", "llama3", tokenizer_class="LlamaTokenizer")
settings("legacy", "llama2", legacy=True)
settings("add-eos", "opt", add_eos_token=True)
settings("keep-accents", "bert", strip_accents=False, tokenize_chinese_chars=False)
settings("clean-up", "bert-cased", clean_up_tokenization_spaces=True)
settings("forced-class", "qwen", tokenizer_class="GPT2Tokenizer")
settings(
    "new-specials",
    "chatml",
    pad_token="<pad>",
    mask_token={"__type": "AddedToken", "content": "<mask>", "lstrip": True},
    image_token="<left>",
    additional_special_tokens=["<right>", "<s>"],
)
settings("named-extras", "gemma", extra_special_tokens={"boi_token": "<left>"})
variant("qwen-marks", "qwen", {"config.json": {"model_type": "qwen3_5"}})
variant("mistral", "llama2", {"config.json": {"model_type": "mistral"}})
variant(
    "old-added-tokens",
    "bert",
    {
        "added_tokens.json": {"Flowword": 601, "<left>": 600},
        "special_tokens_map.json": {"additional_special_tokens": ["<left>", "<s>"]},
    },
)
variant("unreachable", "llama3", {FILE: {"model/ignore_merges": False}})

SPACES = part("Replace", pattern={"String": " "}, content="▁")
alone("prepend", "llama2", normalizer=norm(part("Prepend", prepend="▁"), SPACES))
alone("unknowns", "llama2", model_byte_fallback=False)
alone("unfused", "llama2", model_byte_fallback=False, model_fuse_unk=False)
alone("dropped", "llama2", model_byte_fallback=False, model_unk_token=None)
alone("whole-words", "llama2", model_ignore_merges=True)
alone("first", "llama2", normalizer=None, pre_tokenizer=metaspace("first", True))
alone(
    "suffix",
    "llama2",
    model_end_of_word_suffix="e",
    normalizer=None,
    pre_tokenizer=part("Whitespace"),
    decoder=part("BPEDecoder", suffix="e"),
)
alone("unigram", "xlm-roberta")
alone(
    "word-piece",
    "bert-cased",
    post_processor=part("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3]),
)
alone("word-level", "bert-cased", model_type="WordLevel", decoder=None)
alone(
    "whitespace",
    "bert-cased",
    pre_tokenizer=part("Whitespace"),
    normalizer=part("NFKC"),
)
alone("bert-after-nfc", "bert-cased", normalizer=part("NFC"))
alone("no-pattern", "chatml", pre_tokenizer=byte_level())
for name, normalizer in {
    "nfd": part("NFD"),
    "nfkc": part("NFKC"),
    "accents": norm(part("NFKD"), part("StripAccents"), part("Lowercase")),
    "nmt": norm(part("Nmt"), part("Strip", strip_left=True, strip_right=True)),
    "replace": part("Replace", pattern={"Regex": r" {2,}|\d"}, content="_"),
    "bert-normalizer": part(
        "BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True
    ),
}.items():
    alone(name, "chatml", normalizer=normalizer)
for name, first in {
    "digits": part("Digits", individual_digits=True),
    "numbers": part("Digits", individual_digits=False),
    "punctuation": part("Punctuation", behavior="Contiguous"),
    "delimiter": part("CharDelimiterSplit", delimiter="e"),
    "cased-regex": split(CASED),
    "ranges-regex": split(r" ?[^(\s|[.,!?…。，、])]+|[一-龥]{2}|\P{L}$"),
    "inverted-known": split(LLAMA3, "Removed", True),
    "empty-matches": split(r"\d*", "MergedWithNext"),
}.items():
    alone(name, "chatml", pre_tokenizer=pre(first, byte_level(name == "digits", True)))
for behavior in ("Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"):
    for invert in (False, True):
        cut = pre(split(r"\W", behavior, invert), byte_level(space=True))
        alone(behavior + "-inverted" * invert, "chatml", pre_tokenizer=cut)
