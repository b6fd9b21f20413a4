"""Training data in its usual layouts: chat, Alpaca, prompt and completion, text, preferences."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from assay.core.errors import InputError
from assay.core.messages import DATA, Message, Messages, user_turn, with_system
from assay.core.text import counted, digest, loosely, shorten
from assay.data.choices import structured
from assay.data.conversations import read_conversation, with_images
from assay.data.images import IMAGE_NAMES, ImageReader, image_columns
from assay.data.reader import TableSource, read_table, source_folder
from assay.data.suite import GROUP_NAMES
from assay.data.table import Table, all_names, cell_text, is_blank, plain_name

TRAINING_COLUMNS = {
    "messages": ["conversation", "conversations", "dialogue"],
    "prompt": ["instruction", "question", "query", "problem", "user_prompt"],
    "input": ["context", "passage"],
    "system": ["system_prompt", "system_message"],
    "completion": ["output", "response", "answer", "target", "reply", "solution"],
    "chosen": ["chosen_response", "response_chosen", "preferred", "preferred_output"],
    "rejected": ["rejected_response", "response_rejected", "non_preferred_output"],
    "history": [],
    "image": IMAGE_NAMES,
    "text": [],
}
_LAYOUTS = (
    "Use messages; prompt and completion; instruction, input and output; text; or prompt, chosen "
    "and rejected. Name other columns as in --column prompt=NAME (in a recipe, `columns:`)."
)
_NAMES_A_SPEAKER = re.compile(
    r"""["'](role|from)["']\s*:\s*["'](system|user|assistant|human|gpt|model|developer|tool)["']""",
    re.IGNORECASE,
)
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")

_Read = Callable[[Any], Messages]
"""Reads one row's cell as a conversation."""


@dataclass(frozen=True, slots=True)
class TrainingRow:
    number: int
    """Its place among the file's rows, from 0."""
    messages: Messages
    """What comes before the reply; nothing, for plain text."""
    reply: str
    """What is taught: for a preference pair, the chosen reply."""
    rejected: str | None = None
    muted: tuple[str, ...] = ()
    """Earlier replies that are context only."""

    @property
    def key(self) -> str:
        return digest(self.messages, self.reply, self.rejected, *self.muted)

    def with_rejected_alone(self) -> "TrainingRow":
        return replace(self, reply=self.rejected or "", rejected=None)

    @property
    def text(self) -> str:
        """All that it says and shows, for comparing rows."""
        return "\n".join([*(" ".join(turn.identity()[1:]) for turn in self.messages), self.reply])


@dataclass
class TrainingData:
    source: str
    rows: list[TrainingRow]
    """Those that can be used."""
    places: list[str]
    """Where each of the file's rows is, such as `line 12`."""
    columns: dict[str, str]
    """The column that each role was read from."""
    notes: list[str] = field(default_factory=list)
    groups: dict[int, str] = field(default_factory=dict)
    """By row number, where a `group` column says which rows belong together."""

    @property
    def has_pairs(self) -> bool:
        return self.rows[0].rejected is not None

    @cached_property
    def digest(self) -> str:
        return digest([(row.number, row.key) for row in self.rows])

    @cached_property
    def _prompts(self) -> set[str]:
        texts = (text for row in self.rows for text in _asked(row.messages) or [row.reply])
        return set(map(loosely, texts))

    def covers(self, messages: Messages) -> bool:
        """Whether everything that the user says in `messages` is said in some training row."""
        return self._prompts.issuperset(map(loosely, _asked(messages)))

    def where(self, number: int) -> str:
        return f"{self.source}, {self.places[number]}"


def _asked(messages: Messages) -> list[str]:
    """The same words about another image are another question."""
    return [" ".join(turn.identity()[1:]) for turn in messages if turn.role in ("user", DATA)]


def read_training_data(
    source: TableSource,
    *,
    pairs: bool | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> TrainingData:
    """Read replies, or preference `pairs`. By default, pairs where the file has them."""
    table = read_training_table(source, columns, encoding)
    return training_data(table, source, pairs=pairs, columns=columns)


def read_training_table(
    source: TableSource, columns: Mapping[str, str] | None, encoding: str | None
) -> Table:
    expected = all_names(TRAINING_COLUMNS) | set(map(plain_name, (columns or {}).values()))
    return read_table(source, expected, encoding=encoding)


def training_data(
    table: Table,
    source: TableSource,
    *,
    pairs: bool | None = None,
    columns: Mapping[str, str] | None = None,
) -> TrainingData:
    chosen = dict(columns or {})
    groups = _groups(table, chosen)
    roles = _find_roles(table, chosen, pairs)
    places = [f"{table.place_word} {place}" for place in table.places]
    data = TrainingData(table.source, [], places, roles, table.notes, groups)
    labels = _desirability(table, roles)
    skipped: dict[str, list[int]] = {}
    images, pictured = ImageReader(source_folder(source)), image_columns(table, roles, chosen)
    for number in range(len(table)):
        place = table.where(number)
        cells = {role: table.columns[x][number] for role, x in roles.items() if role != "image"}
        row = _row(number, cells, place, partial(read_conversation, place=place, images=images))
        if row.reply.strip():
            shown = images.in_cell([table.columns[column][number] for column in pictured], place)
            row = replace(row, messages=with_images(row.messages, shown, place))
        if labels and cell_text(labels[number]).casefold() == "false":
            skipped.setdefault("the label false", []).append(number)
        elif not row.reply.strip():
            skipped.setdefault("an empty reply", []).append(number)
        elif row.reply == row.rejected:
            skipped.setdefault("the same reply chosen and rejected", []).append(number)
        else:
            data.rows.append(row)
    problems = [
        f"{counted(len(numbers), 'row')} with {reason} (such as {places[numbers[0]]})"
        for reason, numbers in skipped.items()
    ]
    if not data.rows:
        raise InputError(f"{table.source} has only {' and '.join(problems)}. {_LAYOUTS}")
    data.notes += [f"{table.source}: left out {problem}." for problem in problems]
    return data


def _groups(table: Table, chosen: dict[str, str]) -> dict[int, str]:
    """By row number. It takes the role `group` out of `chosen`."""
    name = chosen.pop("group", next(iter(table.matching({"group", *GROUP_NAMES})), ""))
    cells = table.columns[table.column_named(name)] if name else []
    texts = (cell_text(cell).strip() for cell in cells)
    return {number: text for number, text in enumerate(texts) if text}


def _desirability(table: Table, roles: Mapping[str, str]) -> list[Any]:
    """In KTO's layout, a true or false `label` says whether a completion is a good one."""
    for column in table.matching({"label"}) if "completion" in roles else ():
        values = {cell_text(cell).casefold() for cell in table.columns[column]}
        if column not in roles.values() and values <= {"true", "false"}:
            return table.columns[column]
    return []


def _find_roles(table: Table, chosen: dict[str, str], pairs: bool | None) -> dict[str, str]:
    # Pairs have no completion, and one that was named for another loss must not take their column.
    # A column that is called data is seldom meant so, and has that role only by name.
    known = TRAINING_COLUMNS | ({DATA: list[str]()} if DATA in chosen else {})
    roles = table.assign(known, {**chosen, "completion": ""} if pairs else chosen)
    has_pairs = roles.keys() >= {"chosen", "rejected"}
    names = table.listing()
    if pairs and not has_pairs:
        raise InputError(
            f"This loss needs preference pairs, and {table.source} has no chosen and rejected "
            f"columns; it has {names}. Name them (--column chosen=NAME), or use the loss sft."
        )
    if has_pairs and pairs is not False:
        roles.pop("completion", None)
    else:
        roles.pop("rejected", None)
        if "chosen" in roles and not roles.keys() & {"completion", "messages"}:
            roles["completion"] = roles["chosen"]
        roles.pop("chosen", None)
    if "prompt" not in roles and "input" in roles and "messages" not in roles:
        roles["prompt"] = roles.pop("input")
    if "prompt" in chosen and "messages" not in chosen:
        roles.pop("messages", None)
    if roles.keys() & {"messages", "chosen"} or roles.keys() >= {"prompt", "completion"}:
        roles.pop("text", None)
    elif "text" in roles and "completion" not in roles:
        return {role: roles[role] for role in ("text", "image") if role in roles}
    elif "completion" not in roles or not _is_conversation(table.columns[roles["completion"]][0]):
        raise InputError(
            f"{table.source} is in no layout that assay can train on; it has {names}. {_LAYOUTS}"
        )
    return roles


def _is_conversation(cell: Any) -> bool:
    """Not every reply that is JSON is one."""
    text = cell_text(cell).lstrip()
    listed = isinstance(cell, dict) or text.startswith("[")
    return listed and bool(_NAMES_A_SPEAKER.search(text))


def _turns(cell: Any, read: _Read) -> Messages | None:
    """The cell as a conversation, if it is one."""
    if _is_conversation(cell):
        return read([cell] if isinstance(cell, dict) else cell)
    if isinstance(cell, str) and cell.startswith("\n\nHuman:"):  # Anthropic's HH layout.
        parts = _SPEAKER.split(cell)[1:]
        return tuple(
            Message("user" if speaker == "Human" else "assistant", text)
            for speaker, text in zip(parts[::2], parts[1::2], strict=True)
        )
    return None


def _context(cells: Mapping[str, Any], place: str, read: _Read) -> Messages:
    if not is_blank(cells.get("messages")):
        return read(cells["messages"])
    if turns := _turns(cells.get("prompt"), read):
        return turns
    parts = [cell_text(cells.get(role)) for role in ("prompt", "input")]
    prompt = "\n\n".join(part for part in parts if part.strip())
    return (*_history(cells.get("history"), place), *user_turn(prompt)) if prompt else ()


def _history(cell: Any, place: str) -> Messages:
    if is_blank(cell) or cell in ("[]", []):
        return ()
    if not isinstance(cell, list) or any(not isinstance(x, list) or len(x) != 2 for x in cell):
        raise InputError(
            f"{place}: the history {shorten(repr(cell))} is not a list of [prompt, reply] pairs. "
            "Write it so, or ignore it with --column history="
        )
    roles = ("user", "assistant")
    return tuple(Message(roles[at], cell_text(pair[at])) for pair in cell for at in (0, 1))


def _exchange(
    context: Messages, cell: Any, read: _Read, muted: Collection[str] = ()
) -> tuple[Messages, str]:
    """A reply cell may hold the reply alone, the turns after the prompt, or all of them."""
    turns = _turns(cell, read)
    if turns is None:
        turns = () if is_blank(cell) else (Message("assistant", cell_text(cell)),)
    if turns and turns[0].role != "assistant":
        context = ()
    elif turns and context and context[-1].role == "assistant":
        # The prompt begins the reply.
        turns = (Message("assistant", context[-1].content + turns[0].content), *turns[1:])
        context = context[:-1]
    whole = (*context, *turns)
    ends = [at for at, x in enumerate(whole) if x.role == "assistant" and x.content not in muted]
    return (whole[: ends[-1]], whole[ends[-1]].content) if ends else (whole, "")


def _muted_replies(cells: Mapping[str, Any], place: str, read: _Read) -> tuple[str, ...]:
    """Those that have `weight: 0`, as in OpenAI's layout."""
    muted = []
    for cell in filter(_is_conversation, cells.values()):
        turns = [cell] if isinstance(cell, dict) else structured(cell, place)
        for turn, message in zip(turns, read(turns), strict=True):
            if turn.get("tool_calls") or turn.get("function_call"):
                raise InputError(
                    f"{place} has a tool call, which assay cannot train on. Remove it."
                )
            muted += [message.content] * (message.role == "assistant" and turn.get("weight") == 0)
    return tuple(muted)


def _row(number: int, cells: Mapping[str, Any], place: str, read: _Read) -> TrainingRow:
    if "text" in cells:
        return TrainingRow(number, (), cell_text(cells["text"]))
    muted, context = _muted_replies(cells, place, read), _context(cells, place, read)
    rejected = None
    answered = not is_blank(cells.get("messages")) and context[-1].role == "assistant"
    if "chosen" in cells:
        context = context[:-1] if answered else context
        messages, reply = _exchange(context, cells["chosen"], read)
        before_rejected, rejected = _exchange(context, cells["rejected"], read)
        if is_blank(cells["chosen"]) or is_blank(cells["rejected"]) or not rejected.strip():
            return TrainingRow(number, messages, "")
        if before_rejected != messages:
            raise InputError(
                f"{place}: the chosen and rejected conversations differ before their last reply. "
                "Give both the same prompt."
            )
    elif is_blank(cells.get("completion")) and is_blank(cells.get("messages")):
        return TrainingRow(number, context, "")
    else:
        given = None if answered else cells.get("completion")
        messages, reply = _exchange(context, given, read, muted)
        if answered and cell_text(cells.get("completion")).strip() not in ("", reply.strip()):
            raise InputError(
                f"{place}: the conversation ends with one reply, and a column holds another. End "
                "it with the user's turn, or ignore the column with --column completion="
            )
    if reply.strip() and not any(turn.role == "user" for turn in messages):
        raise InputError(f"{place} has a reply but no prompt. Fill it in, or remove the row.")
    if messages and not is_blank(cells.get(DATA)):
        messages = (*messages, Message(DATA, cell_text(cells[DATA])))
    system = cell_text(cells.get("system")).strip()
    messages = with_system(messages, system) if messages else ()
    return TrainingRow(number, messages, reply, rejected, muted)
