"""Rewards, an editor and a teacher, each a plain function."""

import re
from difflib import SequenceMatcher


def brevity(prompt, reply):
    return -abs(len(reply.split()) - 6) / 10


def is_brief(reply):
    return 0 < len(reply.split()) <= 10


def mend(chosen, rejected):
    """Make only the largest of the changes that lead from the rejected reply to the chosen."""
    worse, better = rejected.split(" "), chosen.split(" ")
    edits = [x[1:] for x in SequenceMatcher(None, worse, better).get_opcodes() if x[0] != "equal"]
    a, b, c, d = max(edits, key=lambda x: x[1] - x[0] + x[3] - x[2])
    return " ".join(worse[:a] + better[c:d] + worse[b:])


def tutor(history, privileged):
    """Knows where the prize is, and advises only from what the student has seen."""
    named = re.search(r"The note says: (\w+)", history)
    if not named:
        return "Reason: look first. Action: read note"
    if "stuck" in history and "loose" not in history:
        return "Reason: stuck. Action: oil lid"
    return f"Reason: it is named. Action: open {named[1]}"
