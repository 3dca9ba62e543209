"""Writes the tiny models, and what transformers and peft compute with them.

Each folder under parity/ is a model that transformers saved, with the reference's logits and
gradients (expected.safetensors) and its losses and greedy tokens (expected.json). tiny-gpt2 and
tiny-llama are fresh models, large enough for a real tokenizer's test vocabulary.
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as tf
from safetensors.torch import save_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

HERE = Path(__file__).parent
PARITY = HERE / "parity"
VOCAB, STEPS = 64, 20
Row = dict[str, Any]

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

CONFIGS = {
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


BATCHES = make_batches()


def forward(model: Any, rows: list[Row], isolate: bool = True) -> tuple[Any, Any]:
    """Runs each document alone. Returns the mean loss over all targets, and all logits."""
    logits, targets = [], []
    for row in rows:
        ids = torch.tensor(row["IDs"])
        labels = ids.clone()
        if row["Mask"]:
            labels[~torch.tensor(row["Mask"])] = -100
        lengths = row["Lengths"] if isolate else [len(ids)]
        for doc, wanted in zip(ids.split(lengths), labels.split(lengths)):
            logits.append(model(doc[None]).logits[0].float())
            targets.append(torch.cat([wanted[1:], torch.tensor([-100])]))
    joined = torch.cat(logits)
    return torch.nn.functional.cross_entropy(joined, torch.cat(targets)), joined


def gradients(model: Any, autocast: bool) -> dict[str, Any]:
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss, _ = forward(model, BATCHES[0])
    loss.backward()
    return {name: p.grad.clone() for name, p in model.named_parameters()}


def train(model: Any, optimizer_type: str) -> list[float]:
    """Decay and clipping are strong, so that getting either wrong shows in the losses."""
    decayed, spared = [], []
    for name, p in model.named_parameters():
        if p.requires_grad:
            embedding = any(s in name for s in ("embed_", "wte", "wpe", "tokens_delta"))
            (spared if p.dim() == 1 or embedding else decayed).append(p)
    groups = [
        {"params": decayed, "weight_decay": 0.1},
        {"params": spared, "weight_decay": 0.0},
    ]
    optimizer: Any
    if optimizer_type == "adamw":
        optimizer = torch.optim.AdamW(groups, lr=3e-3, betas=(0.8, 0.95), eps=1e-6)
    else:
        # A key's bias has no gradient but rounding noise, which the default eps scales up to a
        # full update. GPT-2 clips that together with the other biases, so transformers' own
        # attention kernels disagree with each other there unless eps covers the noise.
        eps = 1e-12 if model.config.model_type == "gpt2" else 1e-30
        optimizer = tf.Adafactor(
            groups, lr=3e-3, eps=(eps, 1e-3), scale_parameter=False, relative_step=False
        )
    losses = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss, _ = forward(model, BATCHES[step % len(BATCHES)])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(decayed + spared, 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses


def load(name: str) -> Any:
    return tf.AutoModelForCausalLM.from_pretrained(PARITY / name, dtype=torch.float32)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value) + "\n")


def write_parity(name: str, config: Any) -> None:
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config)
    fresh = {
        key: [round(v.item(), 5) for v in (p.mean(), p.std(), (p == 0).sum())]
        for key, p in model.named_parameters()
    }
    for p in model.parameters():
        # Fresh biases and norms are all alike, which would hide a mix-up.
        p.data += 0.15 * torch.randn_like(p)
    model.to(torch.bfloat16).save_pretrained(PARITY / name)
    model = load(name)
    loss, logits = forward(model, BATCHES[0])
    exact, rounded = gradients(model, False), gradients(model, True)
    save_file(exact | {"logits": logits}, PARITY / name / "expected.safetensors")
    prompt = torch.tensor([BATCHES[0][0]["IDs"][4:11]])
    greedy = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        min_new_tokens=24,
        max_new_tokens=24,
    )
    error = sum((exact[k] - rounded[k]).square().sum() for k in exact)
    expected = {
        "Loss": loss.item(),
        "LossNotIsolated": forward(model, BATCHES[0], isolate=False)[0].item(),
        "AutocastError": float(error) ** 0.5,
        "Prompt": prompt[0].tolist(),
        "Greedy": greedy[0, prompt.shape[1] :].tolist(),
        "Fresh": fresh,
        "Parameters": model.num_parameters(),
        "AdamW": train(load(name), "adamw"),
        "Adafactor": train(load(name), "adafactor"),
    }
    write_json(PARITY / name / "expected.json", expected)


def write_adapter(name: str, base: str, **options: Any) -> None:
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, lora_alpha=12, task_type="CAUSAL_LM", **options)
    model = peft.get_peft_model(load(base), config)
    for key, p in model.named_parameters():
        if p.requires_grad and "lora_A" not in key:
            p.data += 0.02 * torch.randn_like(p)
    folder = HERE / "adapters" / name
    model.peft_config["default"].base_model_name_or_path = base
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    write_json(folder / "expected.json", {"AdamW": train(model, "adamw")})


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


def main() -> None:
    for folder in HERE.iterdir():
        if folder.is_dir():
            shutil.rmtree(folder)
    write_json(HERE / "batches.json", BATCHES)
    for name, config in CONFIGS.items():
        write_parity(name, config)
    write_adapter("gpt2", "gpt2", target_modules=["c_attn", "mlp.c_proj"])
    write_adapter("opt", "opt", target_modules=["q_proj", "v_proj"], use_rslora=True)
    write_adapter(
        "llama",
        "llama",
        target_modules="all-linear",
        trainable_token_indices=[5, 62, 63],
    )
    write_adapter("mistral", "mistral", target_modules=r".*\.0\..*_proj|lm_head")
    write_ropes()
    write_layouts()
    write_tiny()


if __name__ == "__main__":
    main()
