"""Writes the tiny models, and what transformers and peft compute with them.

Each folder under parity/ is a model that transformers saved, with the reference's logits and
gradients (expected.safetensors) and its losses and greedy tokens (expected.json). tiny-gpt2,
tiny-llama and tiny-bert are fresh models, large enough for a real tokenizer's test vocabulary.
"""

import random
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as tf
from reference import NO_LABEL, Row, expect, forward, train, write_json
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

HERE = Path(__file__).parent
PARITY = HERE / "parity"
VOCAB, LR = 64, 3e-3

IDS: dict[str, Any] = {"vocab_size": VOCAB, "bos_token_id": 2, "eos_token_id": 2}
GPT2: dict[str, Any] = {"n_embd": 32, "n_layer": 2, "n_head": 4}
SIZES: dict[str, Any] = IDS | {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 48,
}
OPT: dict[str, Any] = SIZES | {"ffn_dim": 40, "dropout": 0.0}
LLAMA: dict[str, Any] = SIZES | {"intermediate_size": 40, "num_key_value_heads": 2}
NO_DROPOUT: dict[str, Any] = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
ORIGINAL: dict[str, Any] = {"original_max_position_embeddings": 16}
LLAMA3: dict[str, Any] = ORIGINAL | {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "rope_theta": 50.0,
}
YARN: dict[str, Any] = ORIGINAL | {"rope_type": "yarn", "factor": 3.0}

BERT: dict[str, Any] = SIZES | {
    "intermediate_size": 40,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}

ENCODERS = {
    "bert": tf.BertConfig(**BERT),
    "bert-mlm": tf.BertConfig(**BERT, hidden_act="gelu_new"),
    "roberta": tf.RobertaConfig(**BERT, hidden_act="silu"),
    "xlm-roberta": tf.XLMRobertaConfig(**BERT, tie_word_embeddings=False),
}
CONFIGS = ENCODERS | {
    "gpt2": tf.GPT2Config(
        **IDS | GPT2 | NO_DROPOUT,
        n_positions=48,
        n_inner=40,
        scale_attn_by_inverse_layer_idx=True,
    ),
    "opt": tf.OPTConfig(**OPT),
    "opt-350m": tf.OPTConfig(**OPT, do_layer_norm_before=False, word_embed_proj_dim=16),
    "llama": tf.LlamaConfig(**LLAMA, rope_parameters=LLAMA3, tie_word_embeddings=True),
    "mistral": tf.MistralConfig(**LLAMA, sliding_window=5),
    "gemma": tf.GemmaConfig(**LLAMA | {"num_key_value_heads": 1}, head_dim=16),
    "qwen2": tf.Qwen2Config(
        **LLAMA,
        use_sliding_window=True,
        sliding_window=6,
        max_window_layers=1,
        rope_parameters=YARN,
    ),
    "qwen3": tf.Qwen3Config(**LLAMA, head_dim=8, pad_token_id=2),
}


def make_batches() -> list[list[Row]]:
    """Packed rows with a one-token document, a masked row, and every padding id as a real token."""
    rng = random.Random(0)
    batches = []
    for _ in range(4):
        rows = []
        for lengths in ([19], [7, 1, 11], [4, 9]):
            ids = [rng.randrange(VOCAB) for _ in range(sum(lengths))]
            ids[1:4] = [0, 1, 2]
            rows.append({"IDs": ids, "Lengths": lengths, "Mask": None})
        rows[2]["Mask"] = [rng.random() < 0.5 for _ in range(13)]
        batches.append(rows)
    return batches


def make_masked() -> list[list[Row]]:
    """The same tokens with labels: one row has none, and one has a label on its first token."""
    rng = random.Random(1)
    batches = make_batches()
    for rows in batches:
        for row, rate in zip(rows, (0.4, 0.4, 0.0), strict=False):
            ids = row["IDs"]
            row["Mask"] = None
            row["Labels"] = [
                rng.choice([i, 7]) if rng.random() < rate else NO_LABEL for i in ids
            ]
            row["Segments"] = [int(i > n / 2) for n in row["Lengths"] for i in range(n)]
            row["Next"] = [rng.randrange(2) for _ in row["Lengths"]]
        rows[0]["Labels"][0], rows[1]["Next"][1] = 9, NO_LABEL
    return batches


BATCHES, MASKED = make_batches(), make_masked()


def batches_of(name: str) -> list[list[Row]]:
    return MASKED if name in ENCODERS else BATCHES


def class_of(name: str) -> Any:
    if name == "bert":
        return tf.AutoModelForPreTraining
    return tf.AutoModelForMaskedLM if name in ENCODERS else tf.AutoModelForCausalLM


def load(name: str) -> Any:
    return class_of(name).from_pretrained(PARITY / name, dtype=torch.float32)


def write_parity(name: str, config: Any) -> None:
    torch.manual_seed(0)
    model, batches = class_of(name).from_config(config), batches_of(name)
    forward(model, batches[0])[0].backward()
    fresh = {
        key: [round(v.item(), 5) for v in (p.mean(), p.std(), (p == 0).sum())]
        for key, p in model.named_parameters()
        if p.grad is not None  # an untied encoder has a bias that nothing reads
    }
    for p in model.parameters():
        # Fresh biases and norms are all alike, which would hide a mix-up.
        p.data += 0.15 * torch.randn_like(p)
    model.to(torch.bfloat16).save_pretrained(PARITY / name)
    expected = expect(lambda: load(name), batches, LR, PARITY / name)
    expected["Fresh"] = fresh
    expected["Adafactor"] = train(load(name), batches, "adafactor", LR)
    if name != "bert":  # whose pairs are documents
        expected["LossNotIsolated"] = forward(load(name), batches[0], False)[0].item()
    write_json(PARITY / name / "expected.json", expected)


def write_adapter(name: str, **options: Any) -> None:
    torch.manual_seed(1)
    task = None if name in ENCODERS else "CAUSAL_LM"
    config = peft.LoraConfig(r=4, lora_alpha=12, task_type=task, **options)
    model = peft.get_peft_model(load(name), config)
    for key, p in model.named_parameters():
        if p.requires_grad and "lora_A" not in key:
            p.data += 0.02 * torch.randn_like(p)
    folder = HERE / "adapters" / name
    model.peft_config["default"].base_model_name_or_path = name
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    losses = train(model, batches_of(name), "adamw", LR)
    write_json(folder / "expected.json", {"AdamW": losses})


def write_ropes() -> None:
    cases = []
    for rope in (
        {"rope_type": "linear", "factor": 4.0},
        {"rope_type": "dynamic", "factor": 4.0},
        LLAMA3 | {"original_max_position_embeddings": 8192, "rope_theta": 5e5},
        YARN | {"original_max_position_embeddings": 4096, "factor": 4.0},
        YARN
        | {"beta_fast": 8, "truncate": False, "mscale": 2.0, "mscale_all_dim": 1.0},
    ):
        config = tf.LlamaConfig(
            rope_parameters=dict(rope), max_position_embeddings=16384
        )
        rates, scale = ROPE_INIT_FUNCTIONS[str(rope["rope_type"])](config)
        cases.append({"Rope": rope, "Rates": rates.tolist(), "Scale": scale})
    write_json(HERE / "ropes.json", cases)


def write_layouts() -> None:
    """The opt model as the hub's older folders hold theirs: pickled, sharded, with no prefix."""
    folder = HERE / "opt-pickled"
    folder.mkdir()
    shutil.copy(PARITY / "opt" / "config.json", folder)
    weights = load("opt").model.to(torch.bfloat16).state_dict()
    files = {
        k: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, k in enumerate(weights)
    }
    for file in set(files.values()):
        torch.save(
            {k: v for k, v in weights.items() if files[k] == file}, folder / file
        )
    write_json(folder / "pytorch_model.bin.index.json", {"weight_map": files})


def write_tiny() -> None:
    torch.manual_seed(0)
    ids: dict[str, Any] = {"vocab_size": 1024, "bos_token_id": 0, "eos_token_id": 0}
    gpt2 = tf.GPT2Config(**ids | GPT2, n_positions=256)
    tf.GPT2LMHeadModel(gpt2).save_pretrained(HERE / "tiny-gpt2")
    llama = tf.LlamaConfig(
        **LLAMA | ids | {"max_position_embeddings": 512}, tie_word_embeddings=True
    )
    tf.LlamaForCausalLM(llama).bfloat16().save_pretrained(HERE / "tiny-llama")
    sizes = SIZES | {"vocab_size": 1024, "max_position_embeddings": 128}
    bert = tf.BertConfig(**sizes, intermediate_size=128)
    tf.BertForPreTraining(bert).bfloat16().save_pretrained(HERE / "tiny-bert")


def main() -> None:
    for folder in HERE.iterdir():
        if folder.is_dir():
            shutil.rmtree(folder)
    write_json(HERE / "batches.json", BATCHES)
    write_json(HERE / "masked.json", MASKED)
    for name, config in CONFIGS.items():
        write_parity(name, config)
    write_adapter("gpt2", target_modules=["c_attn", "mlp.c_proj"])
    write_adapter("opt", target_modules=["q_proj", "v_proj"], use_rslora=True)
    write_adapter(
        "llama",
        target_modules="all-linear",
        trainable_token_indices=[5, 62, 63],
    )
    write_adapter("mistral", target_modules=r".*\.0\..*_proj|lm_head")
    write_adapter("bert-mlm", target_modules="all-linear", trainable_token_indices=[7])
    write_ropes()
    write_layouts()
    write_tiny()


if __name__ == "__main__":
    main()
