"""Checks parity, a SIGTERM save and speed on a GPU, with nothing but the checkout for data."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import train_cases
from harness import BENCH, Failure, Harness

CHECKOUT, BINARIES = BENCH.parent, BENCH / ".gpu"
PARITY = "LogitsAndGradients|EvaluationLoss|TwentySteps$|BF16|Greedy|LoRAFollows|FP16|Recomputation"


def offline_harness(work: Path) -> Harness:
    """Takes the checkout's Go files for the corpus, and a small tokenizer for GPT-2's."""
    files = sorted(CHECKOUT.glob("**/*.go"))
    lines = [json.dumps({"text": path.read_text()}) + "\n" for path in files]
    (work / "code.jsonl").write_text("".join(lines))
    (work / "corpus.json").write_text("{}")
    shutil.copytree(
        CHECKOUT / "formats/tokenizer/testdata/opt", work / "tokenizer-gpt2"
    )
    os.environ["FLOW_BENCH_CORPUS"] = str(work)
    return Harness(work, BINARIES / "flow")


def parity(_h: Harness, args: argparse.Namespace) -> str:
    """Runs the tests against transformers' fixtures on the device."""
    command = [str(BINARIES / "train.test"), "-test.run", PARITY]
    env = os.environ | {"FLOW_TEST_DEVICE": args.device}
    if subprocess.call(command, cwd=CHECKOUT / "internal/train", env=env):
        raise Failure("the tests above failed")
    return "passed"


def resume(h: Harness, args: argparse.Namespace) -> str:
    """Stops a small run with SIGTERM, and compares its end with that of a whole one."""
    small = {"num_hidden_layers": 2, "hidden_size": 64, "word_embed_proj_dim": 64}
    small |= {"num_attention_heads": 2, "ffn_dim": 128, "vocab_size": 1024}
    keys = {"init": "random", "config": small, "precision": "bf16", "steps": 400}
    keys |= {"save": True, "isolate": True, "deterministic": True}
    with h.scratch() as whole, h.scratch() as cut:
        job = train_cases.make_job(h, args, "opt", keys, whole)
        job.rows, job.length = 4, 128
        stages = job.stages() | {"checkpoint": {"in": "step", "every": "never"}}
        h.flow("run", stages, whole)
        command = [str(h.binary), "run", f"{whole}/graph.yaml", "--dir", f"{cut}/run"]
        metrics = cut / "run/metrics.jsonl"
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None and not (metrics.exists() and metrics.read_text()):
                time.sleep(0.01)
            run.terminate()
        saved = [path.name for path in cut.glob("run/checkpoints/step-*")]
        if run.returncode != 128 + signal.SIGTERM or not saved:
            raise Failure(f"SIGTERM gave status {run.returncode} and saved {saved}")
        h.flow("run", stages, cut)
        weights = "run/model/model.safetensors"
        if (whole / weights).read_bytes() != (cut / weights).read_bytes():
            raise Failure("the resumed run ended with other weights")
    return f"saved {saved[0]}, and ended with the same weights"


def speed(h: Harness, args: argparse.Namespace) -> str:
    """Times OPT-125M's shape against Trainer."""
    table = train_cases.train(h, args)
    if table.failures:
        raise Failure(table.markdown())
    return table.markdown()


def main() -> int:
    """Returns 1 if any check failed."""
    parser = argparse.ArgumentParser("bench/gpu-check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rows", type=int, default=64, help="rows of 512 in a step")
    parser.add_argument("--steps", type=int, default=10, help="timed steps")
    parser.set_defaults(length=512, warmup=2, repeats=1, peer_repeats=1, models=["opt"])
    args = parser.parse_args()
    args.precisions = train_cases.precisions(args.device)[-1:]
    if not (BINARIES / "train.test").exists():
        parser.error("run `bench/gpu-check build` first")
    failed = False
    with tempfile.TemporaryDirectory() as work:
        h = offline_harness(Path(work))
        h.set_up()
        for check in (parity, resume, speed):
            try:
                print(f"{check.__name__}: {check(h, args)}", flush=True)
            except Failure as failure:
                failed = True
                print(f"{check.__name__} FAILED: {failure}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
