"""Starts flow and the peers under measurement. It knows nothing of the cases."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
Json = dict[str, Any]


class Failure(Exception):
    """A side crashed, or the two sides' outputs differ."""


@dataclass(frozen=True)
class Run:
    """One finished process."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int
    result: Json


def say(text: str) -> None:
    """Reports progress, apart from the tables."""
    print(text, file=sys.stderr, flush=True)


class Harness:
    """Holds the flow binary, the corpus and a folder for what is kept between runs."""

    def __init__(self, work: Path, binary: Path | None) -> None:
        self.work = work.resolve()
        self.work.mkdir(parents=True, exist_ok=True)
        self.cores = len(os.sched_getaffinity(0))
        self.binary = binary.resolve() if binary else self.work / "flow"
        if not binary:
            say("building flow")
            build = ["go", "build", "-o", str(self.binary), "./cmd/flow"]
            subprocess.run(build, cwd=BENCH.parent, check=True)
        corpus = Path(os.environ.get("FLOW_BENCH_CORPUS") or self.work / "corpus")
        if not (corpus / "corpus.json").exists():
            say(f"building the corpus in {corpus}")
            subprocess.run([sys.executable, BENCH / "corpus.py", corpus], check=True)
        self.corpus = sorted(corpus.resolve().glob("*.jsonl*"))
        self.corpus_facts = json.loads((corpus / "corpus.json").read_text())
        self.libtorch: Json | None = None

    def set_up(self) -> None:
        """Has flow find libtorch and compile its bridge, so that no measured run does."""
        if self.libtorch is None:
            say("setting up libtorch")
            self.libtorch = self.measure([str(self.binary), "setup", "--json"]).result

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Gives an empty folder on the same disk for both sides, and removes it."""
        with tempfile.TemporaryDirectory(dir=self.work, prefix="scratch-") as folder:
            yield Path(folder)

    def measure(self, command: list[str], env: dict[str, str] | None = None) -> Run:
        """Runs a command that prints one JSON object."""
        with self.scratch() as folder:
            record = folder / "measured.json"
            done = subprocess.run(
                [sys.executable, str(BENCH / "monitor.py"), str(record), *command],
                env=os.environ | (env or {}),
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode:
                tail = "\n".join(done.stderr.splitlines()[-12:])
                name = " ".join(Path(word).name for word in command[:2])
                raise Failure(f"{name} ended with status {done.returncode}:\n{tail}")
            return Run(**json.loads(record.read_text()), result=json.loads(done.stdout))

    def flow(
        self, verb: str, stages: Json, folder: Path, env: dict[str, str] | None = None
    ) -> Run:
        """Runs or checks a graph, with folder/run as its run folder."""
        graph = folder / "graph.yaml"
        graph.write_text(json.dumps({"stages": stages}, indent=1))
        run_folder = ["--dir", str(folder / "run")]
        command = [str(self.binary), verb, str(graph), "--json", *run_folder]
        return self.measure(command, env)

    def peer(self, script: str, task: str, **settings: object) -> Run:
        """Calls a function of a peer's script in a fresh process."""
        arguments = json.dumps(settings, default=str)
        return self.measure([sys.executable, str(BENCH / script), task, arguments])

    @contextmanager
    def missing(self, name: str) -> Iterator[Path]:
        """Gives a folder to fill, which becomes work/name only if that succeeds."""
        with self.scratch() as folder:
            (folder / "new").mkdir()
            yield folder / "new"
            shutil.move(folder / "new", self.work / name)


def serve(tasks: Json) -> None:
    """Is the main function of a peer's script: the other end of Harness.peer."""
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries print too
    with out:
        json.dump(tasks[sys.argv[1]](**json.loads(sys.argv[2])) or {}, out)
