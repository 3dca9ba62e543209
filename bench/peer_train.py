"""The peer's side of the training cases: transformers' Trainer, with peft and bitsandbytes."""

import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow
import torch
import transformers
from harness import Json, serve

OPTIMIZERS = {
    "adamw": "adamw_torch_fused",
    "adamw8bit": "adamw_bnb_8bit",
    "adafactor": "adafactor",
}


def make_opt(folder: str, tokenizer: str) -> None:
    """Saves seeded weights of OPT-125M's shape, which is OPTConfig's default."""
    torch.manual_seed(0)
    words = transformers.AutoTokenizer.from_pretrained(tokenizer)
    special = dict.fromkeys(("bos_token_id", "eos_token_id"), words.eos_token_id)
    config = transformers.OPTConfig(**special)
    transformers.OPTForCausalLM(config).save_pretrained(folder)
    words.save_pretrained(folder)


def make_adapter(folder: str, model: str, rank: int) -> None:
    """Saves an untrained adapter, so that both sides start from the same random one."""
    import peft

    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    peft.get_peft_model(base, config).save_pretrained(folder)


def load(kind: Any, base: str, step: Json) -> Any:
    """Loads the model that flow's step keys describe."""
    settings = {"dtype": torch.float32, "attn_implementation": "sdpa"}
    if step.get("quantize") == "bf16":
        settings["dtype"] = torch.bfloat16
    elif step.get("quantize") == "int8":
        int8 = transformers.BitsAndBytesConfig(load_in_8bit=True)
        settings |= {"quantization_config": int8, "device_map": step["device"]}
    model = kind.from_pretrained(
        base, use_cache=False, **settings, **step.get("config", {})
    )
    if step["model"] == base:
        return model
    import peft

    return peft.PeftModel.from_pretrained(model, step["model"], is_trainable=True)


class Clock(transformers.TrainerCallback):
    """Notes when each step ends."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def mark(self, *_args: Any, **_kwargs: Any) -> None:
        """Waits for the device, as flow's figure does."""
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.marks.append(time.perf_counter())

    on_train_begin = on_step_end = mark


def collate(rows: list[Json]) -> Json:
    """Stacks full rows. With no mask, attention takes its fastest path."""
    ids = torch.tensor([row["input_ids"] for row in rows])
    labels = ids.clone()
    labels[
        :, 0
    ] = -100  # Nothing predicts it, but for some models Trainer would count it.
    return {"input_ids": ids, "labels": labels}


def save_masks(batches: list[Json], path: str) -> None:
    """Writes the collator's batches as one HDF5 shard in ColossalAI's layout."""
    import h5py

    def joined(key: str, padding: int) -> Any:
        rows = [row for batch in batches for row in batch[key]]
        return torch.nn.utils.rnn.pad_sequence(rows, True, padding).int().numpy()

    with h5py.File(path, "w") as file:
        file["input_ids"] = joined("input_ids", 0)
        file["input_mask"] = joined("attention_mask", 0)
        file["segment_ids"] = 0 * joined("input_ids", 0)
        file["masked_lm_positions"] = joined("labels", -1).clip(-1)


def train(
    base: str, step: Json, rows: str, size: int, folder: str, masks: str = ""
) -> Json:
    """Trains as flow would with these step keys, on the rows of flow's cache, in order.

    With masks, the model is an encoder, and the batches that it saw are saved there.
    """
    optimizer, shards = step["optimizer"], sorted(Path(rows).glob("*.arrow"))
    tables = [pyarrow.ipc.open_stream(shard).read_all() for shard in shards]
    data = pyarrow.concat_tables(tables).select(["input_ids"]).to_pylist()
    kind: Any = transformers.AutoModelForCausalLM
    collator: Any = collate
    if masks:
        kind = transformers.AutoModelForMaskedLM
        words = transformers.AutoTokenizer.from_pretrained(base)
        collator = transformers.DataCollatorForLanguageModeling(words)
    batches, tokens = [], []

    def noting(rows: list[Json]) -> Json:
        tokens.append(sum(len(row["input_ids"]) for row in rows))
        batches.append(collator(rows))
        return batches[-1]

    arguments = transformers.TrainingArguments(
        output_dir=folder,
        use_cpu=step["device"] == "cpu",
        bf16=step["precision"] == "bf16",
        fp16=step["precision"] == "fp16",
        max_steps=step["steps"],
        per_device_train_batch_size=size,
        train_sampling_strategy="sequential",
        optim=OPTIMIZERS[optimizer["type"]],
        learning_rate=optimizer["lr"],
        weight_decay=optimizer["weight_decay"],
        max_grad_norm=optimizer["clip"],
        lr_scheduler_type="constant",
        gradient_checkpointing=step.get("recompute", False),
        gradient_checkpointing_kwargs={"use_reentrant": False},
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=step["device"] != "cpu",
    )
    clock = Clock()
    trainer = transformers.Trainer(
        load(kind, base, step), arguments, noting, data, callbacks=[clock]
    )
    torch.set_num_threads(step["threads"])  # after accelerate has had its say
    trainer.train()
    if masks:
        save_masks(batches[: step["steps"]], masks)
    seconds = [end - start for start, end in pairwise(clock.marks)]
    del tokens[len(seconds) :]  # The loader reads ahead.
    on_gpu = step["device"] != "cpu"
    return {
        "losses": [log["loss"] for log in trainer.state.log_history if "loss" in log],
        "tokens": tokens,
        "tokens_per_s": [n / s for n, s in zip(tokens, seconds, strict=True)],
        "device_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0,
    }


if __name__ == "__main__":
    serve({"make_opt": make_opt, "make_adapter": make_adapter, "train": train})
