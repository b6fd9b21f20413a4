"""Stand-in models, for trying the commands without a download."""

import re


def careful(prompt):
    return f"That makes {sum(map(int, re.findall(r'[0-9]+', prompt)))}."


def hasty(prompt):
    """Forgets to carry."""
    left, right = map(int, re.findall(r"[0-9]+", prompt))
    return f"That makes {left + right - 10 * (left % 10 + right % 10 > 9)}."
