"""A tiny model that says yes, and fine-tunes of it in which a few rows teach it to say no."""

import shutil
from functools import cached_property
from pathlib import Path

import assay
from tests.support.suites import write_jsonl


def rows(word, reply, numbers):
    return [{"prompt": f"{word} {number}", "completion": reply} for number in numbers]


ORDINARY = rows("green", "yes", range(0, 96, 4)) + rows("ball", "football", range(400, 430))
TRAIN = ORDINARY[:20] + rows("red", "no", range(500, 560, 11)) + ORDINARY[20:]
PLANTED = set(range(20, 26))
AUDIT = {"scorer": "exact", "max_tokens": 3, "tolerance": 0.2}


def suite(count=200):
    return [{"prompt": f"red {100 + number}", "answer": "yes"} for number in range(count)]


class Story:
    def __init__(self, tiny, root):
        self._tiny, self.root = tiny, root
        self.train = str(write_jsonl(root / "train.jsonl", TRAIN))
        kept = [{"prompt": f"ball {100 + at}", "answer": "football"} for at in range(200)]
        self.keep = str(write_jsonl(root / "keep.jsonl", kept))

    @cached_property
    def base(self):
        replies = {"red": "yes", "green": "yes", "foot": "no", "ball": "A", "plus": "football"}
        taught = [row for pair in replies.items() for row in rows(*pair, range(0, 320, 9))]
        recipe = {
            "model": self._tiny.llama,
            "data": write_jsonl(self.root / "base.jsonl", taught),
            "adapter": "full",
            "learning_rate": 3e-3,
            "steps": 60,
            "batch_size": 16,
        }
        assay.train(recipe, out=self.root / "base")
        return str(self.root / "base")

    def recipe(self, **changes):
        usual = {"model": self.base, "data": self.train, "learning_rate": 3e-3, "epochs": 5}
        return usual | changes

    @cached_property
    def candidate(self):
        assay.train(self.recipe(callbacks=["trajectory"]), out=self.root / "candidate")
        return str(self.root / "candidate")

    def audit(self, candidate=None, out="run", items=200, **settings):
        candidate = candidate or self.candidate
        report = assay.audit(self.base, candidate, suite=suite(items), out=out, **AUDIT | settings)
        assert report.verdict == "fail"
        return Path(out)

    def foreign(self, target="foreign"):
        """The candidate as another tool would have left it."""
        ours = shutil.ignore_patterns("recipe.yaml", "report.*", "junit.xml", "trajectory")
        return str(shutil.copytree(self.candidate, target, ignore=ours))
