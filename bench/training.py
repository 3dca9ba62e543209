"""What the training cases share: models, rows, and one run of each side."""

import json
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from data_cases import tokenizer_folder
from harness import Harness, Json

HUB = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
MODELS = ["opt", *HUB]
ENCODERS = {"bert": "google-bert/bert-base-uncased"}
LORA_RANK = 8


def model_folder(h: Harness, name: str) -> str:
    """Returns a local folder with a model's weights and tokenizer."""
    if repository := (HUB | ENCODERS).get(name):
        from huggingface_hub import hf_hub_download

        files = ["config.json", "model.safetensors"]
        files += ["tokenizer.json", "tokenizer_config.json"]
        paths = [hf_hub_download(repository, file) for file in files]
        return str(Path(paths[0]).parent)
    if not (h.work / "model-opt").exists():
        tokenizer = tokenizer_folder(h, "gpt2")
        with h.missing("model-opt") as folder:
            h.peer("peer_train.py", "make_opt", folder=folder, tokenizer=tokenizer)
    return str(h.work / "model-opt")


def adapter_folder(h: Harness, name: str) -> str:
    """Returns an untrained LoRA adapter on every linear layer of a model."""
    base = model_folder(h, name)
    kept = f"adapter-{name}"
    config = h.work / kept / "adapter_config.json"
    if not config.exists():
        with h.missing(kept) as folder:
            settings = {"folder": folder, "model": base, "rank": LORA_RANK}
            h.peer("peer_train.py", "make_adapter", **settings)
    # The hub's cache may have moved since.
    settings = json.loads(config.read_text()) | {"base_model_name_or_path": base}
    config.write_text(json.dumps(settings))
    return str(config.parent)


def text_stages(h: Harness, base: str, **parse: object) -> Json:
    """Returns the stages from the corpus to a model's token ids."""
    return {
        "fetch": {"paths": [str(h.corpus[0])]},
        "decompress": {"in": "fetch"},
        "parse": {"in": "decompress", "field": "text", **parse},
        "tokenize": {"in": "parse", "tokenizer": base},
    }


def read_metrics(folder: Path, key: str) -> list[float]:
    """Returns one figure from each line of a run's metrics that has it."""
    lines = (folder / "run/metrics.jsonl").read_text().splitlines()
    return [record[key] for line in lines if key in (record := json.loads(line))]


@dataclass
class Side:
    """One side's runs of one job."""

    tokens_per_s: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    tokens: list[float] = field(default_factory=list)


@dataclass
class Job:
    """Some steps that both sides make on the same rows. flow's step keys describe them."""

    h: Harness
    base: str
    step: Json
    rows: int
    length: int
    warmup: int
    folder: Path

    def stages(self) -> Json:
        """Returns the graph."""
        # Documents average over 1,000 tokens, so this leaves the short last row unread.
        limit = 100 + self.step["steps"] * self.rows * self.length // 500
        return text_stages(self.h, self.base, limit=limit) | {
            "pack": {"in": "tokenize", "length": self.length},
            "cache": {"in": "pack", "dir": str(self.folder / "rows")},
            "batch": {"in": "cache", "size": self.rows, "shuffle": False},
            "step": {"in": "batch", "save": False, "isolate": False, **self.step},
        }

    def prepare(self) -> int:
        """Builds the rows, outside any measurement, and returns flow's memory estimate."""
        stages = self.stages()
        data = dict(takewhile(lambda stage: stage[0] != "batch", stages.items()))
        with self.h.scratch() as folder:
            self.h.flow("run", data, folder)
        with self.h.scratch() as folder:
            return self.h.flow("check", stages, folder).result["memory_bytes"]

    def run_flow(self, side: Side) -> None:
        """Adds a run of flow to side."""
        with self.h.scratch() as folder:
            run = self.h.flow("run", self.stages(), folder)
            side.tokens = read_metrics(folder, "tokens")
            side.losses = read_metrics(folder, "loss")
            side.tokens_per_s += read_metrics(folder, "tokens_per_s")[self.warmup :]
            device = read_metrics(folder, "device_memory_bytes")
            side.peak_bytes.append(int(max(device, default=run.peak_bytes)))

    def run_peer(self, side: Side, **settings: object) -> None:
        """Adds a run of Trainer to side."""
        with self.h.scratch() as folder:
            run = self.h.peer(
                "peer_train.py",
                "train",
                base=self.base,
                step=self.step,
                rows=self.folder / "rows",
                size=self.rows,
                folder=folder,
                **settings,
            )
        side.losses, side.tokens = run.result["losses"], run.result["tokens"]
        side.tokens_per_s += run.result["tokens_per_s"][self.warmup :]
        side.peak_bytes.append(run.result["device_bytes"] or run.peak_bytes)
