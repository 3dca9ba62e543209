"""The case `encoder`: masked-token training of BERT on paragraphs, against Trainer."""

import argparse
import json
import random
from dataclasses import replace
from itertools import islice

from data_cases import texts
from harness import Harness, Json, say
from report import Table
from train_cases import loss_difference, make_job, new_table, precisions, race, tabulate
from training import Job, Side, text_stages

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


class Paragraphs(Job):
    """Each row is one paragraph, and each side draws its own masks."""

    def stages(self) -> Json:
        """Returns the graph."""
        return text_stages(self.h, self.base) | {
            "fetch": {"paths": [str(self.folder / "paragraphs.jsonl")]},
            "pack": {"in": "tokenize", "length": self.length, "mode": "single"},
            "cache": {"in": "pack", "dir": str(self.folder / "rows")},
            "batch": {"in": "cache", "size": self.rows, "shuffle": False},
            "mask": {"in": "batch"},
            "step": {"in": "mask", "save": False, **self.step},
        }

    def run_peer(self, side: Side, **settings: object) -> None:
        """Adds a run of Trainer to side, and keeps its masks."""
        super().run_peer(side, masks=self.folder / "masks.h5", **settings)


class Replay(Paragraphs):
    """flow reads the masks that the peer's last run drew."""

    def stages(self) -> Json:
        """Returns the graph."""
        return {
            "fetch": {"paths": [str(self.folder / "masks.h5")]},
            "parse": {"in": "fetch", "format": "hdf5"},
            "pack": {"in": "parse", "length": self.length, "mode": "single"},
            "cache": {"in": "pack", "dir": str(self.folder / "replayed")},
            "batch": {"in": "cache", "size": self.rows, "shuffle": False},
            "step": {"in": "batch", "save": False, **self.step},
        }


def write_paragraphs(job: Job) -> None:
    """Draws paragraphs of ten words or more from the corpus."""
    documents = islice(texts(job.h.corpus[:1]), 1000)
    found = [
        p for text in documents for p in text.split("\n\n") if len(p.split()) >= 10
    ]
    chosen = random.Random(0).sample(found, job.rows * (job.step["steps"] + 3))
    lines = [json.dumps({"text": text}) + "\n" for text in chosen]
    (job.folder / "paragraphs.jsonl").write_text("".join(lines))


def encoder(h: Harness, args: argparse.Namespace) -> Table:
    """BERT on paragraphs of their natural lengths. Padding does not count as tokens."""
    table = new_table(h, args, "Encoder, in paragraphs", "model")
    for precision in args.precisions or precisions(args.device):
        name = f"bert-base-uncased, {precision}"
        with table.row(name), h.scratch() as folder:
            say(name)
            keys = {"precision": precision}
            job = Paragraphs(**vars(make_job(h, args, "bert", keys, folder)))
            write_paragraphs(job)
            estimate, gap = job.prepare(), None
            sides = race(job, args.repeats, args.peer_repeats)
            if args.peer_repeats:
                step = job.step | {"config": NO_DROPOUT, "steps": 3}
                replay = Replay(**vars(replace(job, step=step, rows=4)))
                ours, theirs = Side(), Side()
                replay.run_peer(theirs)
                replay.run_flow(ours)
                gap = loss_difference(step, ours, theirs)
            tabulate(table, name, sides, estimate, gap)
    return table
