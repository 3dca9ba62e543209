"""Measures flow beside the usual Python tools, and checks that both give the same results."""

import argparse
import json
import os
import platform
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import data_cases
import encoder_case
import quality_case
import train_cases
from harness import BENCH, Failure, Harness, Json
from training import HUB, MODELS

CASES = {
    "data": data_cases.data,
    "scaling": data_cases.scaling,
    "train": train_cases.train,
    "options": train_cases.options,
    "encoder": encoder_case.encoder,
    "quality": quality_case.quality,
}


def positive(text: str) -> int:
    """Parses a count."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_flags(case: str, parser: argparse.ArgumentParser) -> None:
    """Gives a case the flags that have an effect on it."""

    def count(flag: str, default: int, what: str, zero: bool = False) -> None:
        text = f"{what} (default {default})"
        kind = int if zero else positive
        parser.add_argument(flag, type=kind, default=default, metavar="N", help=text)

    def some(flag: str, choices: list[str]) -> None:
        parser.add_argument(flag, nargs="+", choices=choices, help="only these")

    def one(flag: str, *choices: str) -> None:
        text = f"default {choices[0]}"
        parser.add_argument(flag, choices=choices, default=choices[0], help=text)

    parser.add_argument("--flow", type=Path, help="a binary to use instead of building")
    parser.add_argument("--json", type=Path, help="where the raw figures go")
    on_data = case in ("data", "scaling")
    if case != "quality":
        count("--repeats", 5 if on_data else 1, "runs of flow")
        count("--peer-repeats", 1, "runs of the peer; 0 checks nothing", zero=True)
    if on_data:
        some("--tokenizers", data_cases.TOKENIZERS)
        one("--peer-mode", "threads", "processes")
    else:
        one("--device", "cpu", "cuda")
    if case == "data":
        count("--files", 10, "how many of the corpus's ten files")
    if case in ("train", "options"):
        count("--rows", 4, "rows in a step")
        count("--length", 512, "tokens in a row")
        count("--steps", 3, "timed steps")
        count("--warmup", 1, "steps before those")
    if case == "encoder":
        count("--rows", 16, "paragraphs in a step")
        count("--length", 128, "most tokens in a paragraph")
        count("--steps", 6, "timed steps")
        count("--warmup", 1, "steps before those")
    if case == "train":
        some("--models", MODELS)
    if case in ("train", "encoder"):
        some("--precisions", ["fp32", "bf16"])
    if case == "options":
        some("--options", list(train_cases.OPTIONS))
        one("--model", *reversed(MODELS))
        one(
            "--precision",
            *dict.fromkeys([train_cases.precisions("cpu")[-1], "fp32", "bf16"]),
        )
    if case == "quality":
        some("--pairs", list(quality_case.PAIRS))
        one("--model", *HUB)
        one("--precision", "auto", "fp32", "bf16")
        count("--rows", 2, "rows in a step")
        count("--length", 64, "tokens in a row")
        count("--steps", 200, "steps")
        count("--eval-batches", 8, "validation batches of 8 rows")


def parse_arguments() -> list[argparse.Namespace]:
    """Returns the settings of each case to run."""
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, epilog="With no case, runs them all."
    )
    cases = parser.add_subparsers(dest="case", required=True)
    for name, case in CASES.items():
        add_flags(name, cases.add_parser(name, help=case.__doc__))
    lines = [sys.argv[1:]] if sys.argv[1:] else [[name] for name in CASES]
    runs = [parser.parse_args(line) for line in lines]
    if any(not 0 <= r.peer_repeats <= r.repeats for r in runs if "repeats" in r):
        parser.error("--peer-repeats must be from 0 to --repeats")
    return runs


def machine(h: Harness) -> Json:
    """Returns what a reader needs in order to judge the figures."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = re.findall(r"(?m)^[\w-]+", (BENCH / "requirements.txt").read_text())
    installed = {d.name.lower(): d.version for d in metadata.distributions()}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": h.cores,
        "load_at_start": os.getloadavg()[0],
        "peers": {name: installed.get(name) for name in peers},
        "corpus": h.corpus_facts,
    }


def main() -> int:
    """Returns 1 if any row failed."""
    runs = parse_arguments()
    h = Harness(Path(os.environ["FLOW_BENCH_DIR"]), runs[0].flow)
    failed = False
    for args in runs:
        facts = machine(h)
        table = CASES[args.case](h, args)
        command = shlex.join(["bench/run", *(sys.argv[1:] or [args.case])])
        path = args.json or h.work / f"{args.case}.json"
        results = {"rows": table.figures, "failures": table.failures}
        record: Json = {"command": command, "settings": vars(args), "machine": facts}
        record |= {"libtorch": h.libtorch, **results}
        path.write_text(json.dumps(record, indent=1, default=str) + "\n")
        print(table.markdown())
        print(f"`{command}` on {h.cores} cores of {facts['cpu']}. Figures: {path}\n")
        sys.stdout.flush()
        failed |= bool(table.failures)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
