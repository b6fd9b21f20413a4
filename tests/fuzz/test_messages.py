"""Whatever one side of the distribution protocol sends, the other ends in a stated outcome.

For a long run under caps on time and memory: python tests/fuzz/test_messages.py FIRST LAST
"""

import random
import resource
import signal
import sys
from io import BytesIO

import numpy as np

from assay import InputError, RunError
from assay.certificates.distribution import findings, messages
from assay.certificates.distribution.identity import plan
from assay.certificates.distribution.messages import HEADER, Kind, Silent
from assay.certificates.distribution.prover import answer, prove
from assay.certificates.distribution.settings import Settings
from assay.certificates.distribution.tree import Rejected, Tree
from assay.certificates.distribution.verifier import verify
from assay.core.report import Report

MASSES = np.array([5, 0, 9, 1, 7, 3, 2])
PLAN = plan(len(MASSES), 0.5, 0.1)
SAMPLES = np.random.default_rng(0).choice(len(MASSES), PLAN.samples, p=MASSES / MASSES.sum())
LIMITS = {"at_least": {"entropy": 1}, "at_most": {}, "min_probability": 0.01}
SETTINGS = Settings(epsilon=0.5, alpha=0.1, population=False, timeout=1, seed=0, **LIMITS)
NUMBERS = [0, 1, -1, 2, 5, 7, 8, 40, 2000, 2001, 2**28, 2**32, 2**61, 2**62, 2**63 - 1, -(2**63)]


def damaged(message, rng):
    """As bytes, in one field of its header, or in its body under a header that fits."""
    fields, body = list(HEADER.unpack_from(message)), message[HEADER.size :]
    how = rng.randrange(4)
    if how == 0:
        at = rng.randrange(1, 4)
        fields[at] = rng.choice(NUMBERS) % 2 ** (64 if at == 3 else 16)
        return HEADER.pack(*fields) + body
    content = message if how == 1 else body
    at = rng.randrange(len(content))
    if how == 2:  # Numbers are aligned with the end of every body.
        at = max(len(content) - 8 * rng.randint(1, len(content) // 8), 0)
        content = content[:at] + np.int64(rng.choice(NUMBERS)).tobytes() + content[at + 8 :]
    else:
        size = rng.choice([1, 1, 8, 40, 80, len(content)])
        put = rng.choice([b"", rng.randbytes(size), bytes(size), content[:size]])
        content = content[:at] + put + content[at + rng.choice([0, size]) :]
    return content if how == 1 else messages.pack(rng.choice([fields[2]] * 9 + [*Kind]), content)


class Prover:
    """Damages one of its messages, or else commits faithfully to masses that may be absurd."""

    def __init__(self, rng):
        self.rng, self.masses, self.altered = rng, MASSES.copy(), False
        self.spoilt = rng.choice([Kind.ROOT, Kind.OPENINGS, Kind.OPENINGS, None])
        if self.spoilt is None:
            self.masses = np.resize(MASSES, rng.choice([7, 7, 7, 7, 8]))
            for _ in range(rng.randint(1, 4)):
                self.masses[rng.randrange(len(self.masses))] = rng.choice(NUMBERS)

    def write(self, message):
        body = message[HEADER.size :]
        if HEADER.unpack_from(message)[2] == Kind.KEY:
            self.tree = Tree(self.masses, body[:32])
            kind, reply = Kind.ROOT, self.tree.root.tobytes()
        else:
            kind, reply = Kind.OPENINGS, answer(self.tree, body)
        honest = messages.pack(kind, reply)
        sent = damaged(honest, self.rng) if kind == self.spoilt else honest
        self.altered |= not sent.startswith(honest)
        self.replies = BytesIO(sent)

    def read(self, count):
        if len(received := self.replies.read(count)) < count:
            raise Silent("it stopped")
        return received


def try_verifier(rng):
    prover, coins = Prover(rng), np.random.default_rng(0)
    try:
        heard = verify(
            prover, PLAN, bytes(32), SAMPLES, coins, alpha=0.1, band=rng.choice([0.2, None])
        )
    except (Rejected, Silent, InputError) as error:
        return str(error)
    assert not prover.altered
    found = [findings.claim_finding(heard, PLAN, SETTINGS)]
    found += findings.property_findings(heard, SETTINGS)
    Report(command="certify distribution", findings=found).to_json()
    return None


def try_prover(rng):
    counts = messages.COUNTS.pack(rng.random() < 0.2, 2, 2)
    sent = [
        messages.pack(Kind.KEY, messages.OPENER.pack(bytes(32), bytes(32), len(MASSES))),
        messages.pack(Kind.QUERIES, counts + np.array([0, 6, 3, 26], "<i8").tobytes()),
    ]
    at = rng.choice([0, 1, 1])
    sent[at] = damaged(sent[at], rng)
    try:
        prove(MASSES, bytes(32), BytesIO(b"".join(sent)), BytesIO())
    except (InputError, RunError) as error:
        return str(error)
    return None


def try_one(seed):
    return (try_verifier if seed % 2 else try_prover)(random.Random(seed))


def test_seeded_damage_gives_a_result_or_a_stated_refusal():
    for first in (0, 1):
        outcomes = [try_one(seed) for seed in range(first, 400, 2)]
        assert None in outcomes
        assert len(set(outcomes)) > 10


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end="\r", flush=True)
        signal.alarm(5)
        try_one(seed)
