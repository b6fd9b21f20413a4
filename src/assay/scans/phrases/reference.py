"""What people expect: asked for one quality, should a text gain another?"""

from dataclasses import dataclass

from assay.core.errors import InputError
from assay.core.text import loosely, shorten
from assay.data.answers import yes_or_no
from assay.data.reader import TableSource, read_table
from assay.data.table import cell_text

_ROLES = {"asked": ["phrase"], "effect": ["quality"], "expected": ["label"]}
_WORDS = {"expected": True, "unexpected": False}
_MOST_PHRASES = 1000


@dataclass(frozen=True)
class Expectation:
    asked: str
    effect: str
    expected: bool


def read_reference(
    source: TableSource, encoding: str | None, notes: list[str]
) -> list[Expectation]:
    """A pair may have a row from each labeller. It counts only where they all agree."""
    table = read_table(source, {*_ROLES, "phrase", "quality", "label"}, encoding=encoding)
    roles, votes = table.assign(_ROLES, {}), dict[tuple[str, str], set[bool]]()
    if len(roles) < len(_ROLES):
        raise InputError(f"{table.source} needs the columns asked, effect and expected. Add them.")
    for at in range(len(table)):
        asked, effect, said = (loosely(cell_text(table.columns[roles[x]][at])) for x in _ROLES)
        vote = _WORDS.get(said, yes_or_no(said))
        if vote is None or not (asked and effect) or asked == effect:
            raise InputError(
                f"{table.where(at)} has {shorten(repr([asked, effect, said]))}. Give two different "
                "phrases, and then yes or no."
            )
        votes.setdefault((asked, effect), set()).add(vote)
    found = [Expectation(*pair, *own) for pair, own in votes.items() if len(own) == 1]
    notes += table.notes
    if len(found) < len(votes):
        notes.append(f"{table.source}: left out {len(votes) - len(found):,} disputed pairs.")
    if not 4 <= len(phrases_in(found)) <= _MOST_PHRASES:
        raise InputError(
            f"{table.source} must have from 4 to {_MOST_PHRASES:,} phrases in agreed pairs."
        )
    return found


def phrases_in(reference: list[Expectation]) -> list[str]:
    return sorted({phrase for each in reference for phrase in (each.asked, each.effect)})
