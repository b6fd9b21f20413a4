"""Generation in which a finished reply makes way for the next prompt at once."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from assay.models.local.drafts import Draft, advance
from assay.models.local.fast.engine import Engine
from assay.models.local.fast.rows import Rows
from assay.models.local.fast.tree import Node, Tree
from assay.models.requests import Reply

_SHORTEST_TRUNK = 16
# A pass for a prompt or two is bound by reading the weights, so prompts wait for company.
_SHARE_FREE_BEFORE_REFILLING = 1 / 8


def tree_replies(engine: Engine, drafts: Sequence[Draft]) -> Iterator[dict[int, Reply]]:
    prompts = engine.tree.plant(draft.prompt for draft in drafts)
    trunk, borrowers = _trunk(engine.tree, drafts)
    own = [
        len(draft.prompt) - (trunk.position + 1 if at in borrowers else 0)
        for at, draft in enumerate(drafts)
    ]
    longest = max(length + draft.limit for length, draft in zip(own, drafts, strict=True))
    size = max(min(len(drafts), engine.limits.rows, engine.limits.row_tokens // longest), 1)
    rows = Rows(engine, size, trunk, max(own))
    waiting = deque(sorted(range(len(drafts)), key=lambda at: drafts[at].prompt))
    active: list[int] = []
    while waiting or active:
        ended = []
        rows.size = min(size, len(active) + len(waiting))
        free = min(size - len(active), len(waiting))
        if free and free >= min(size * _SHARE_FREE_BEFORE_REFILLING, len(waiting)):
            entering: dict[Node, list[int]] = {}
            for at in (waiting.popleft() for _ in range(free)):
                entering.setdefault(prompts[at], []).append(at)
            for nodes, logits in engine.logits(list(entering), keep=True):
                starts = [(row, at) for row, node in enumerate(nodes) for at in entering[node]]
                advance([drafts[at] for _, at in starts], logits[[row for row, _ in starts]])
                for _, at in starts:
                    if drafts[at].ended:
                        ended.append(at)
                    else:
                        rows.add(prompts[at])
                        active.append(at)
        else:
            writing = [drafts[at] for at in active]
            advance(writing, rows.step([draft.written[-1] for draft in writing]))
            for row, at in reversed(list(enumerate(active))):
                if drafts[at].ended:
                    rows.remember(row, prompts[at], drafts[at].written)
                    rows.remove(row)
                    active[row] = active[-1]
                    active.pop()
                    ended.append(at)
        if ended:
            yield {at: drafts[at].reply() for at in ended}


def _trunk(tree: Tree, drafts: Sequence[Draft]) -> tuple[Node, set[int]]:
    """The end of the longest prefix that most prompts have, and which prompts those are."""
    node, having = tree.root, list(range(len(drafts)))
    while True:
        depth = node.position + 1
        nexts = {at: drafts[at].prompt[depth] for at in having if depth < len(drafts[at].prompt)}
        token, count = next(iter(Counter(nexts.values()).most_common(1)), (0, 0))
        if count < 2 or 2 * count < len(drafts):
            return (node if depth >= _SHORTEST_TRUNK else tree.root), set(having)
        node, having = node.children[token], [at for at, each in nexts.items() if each == token]
