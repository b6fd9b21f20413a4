"""A user's suite: from a table to items."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from assay.core.errors import InputError
from assay.core.messages import Message, Messages, user_turn, with_system
from assay.core.text import digest, shorten
from assay.data.choices import (
    AnswerFormat,
    Choices,
    choice_columns,
    find_right_choices,
    list_separator,
    names_a_letter,
    parse_choices,
    split_listed_options,
    structured,
)
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource, read_table
from assay.data.table import Table, cell_text, is_blank, plain_name

ID_NAMES = ["item_id", "example_id", "question_id", "sample_id", "task_id", "doc_id", "uid"]
GROUP_NAMES = ["group_id", "cluster", "cluster_id"]
SUITE_COLUMNS = {
    "messages": ["conversation", "conversations", "dialogue"],
    "prompt": ["question", "input", "instruction", "query", "problem", "user_prompt"],
    "context": ["passage"],
    "system": ["system_prompt", "system_message"],
    "answer": [
        *("answers", "target", "expected", "expected_answer", "expected_output", "reference"),
        *("gold", "label", "ideal", "output", "completion", "ground_truth", "solution"),
        *("correct_answer", "best_answer", "answer_key"),
    ],
    "choices": ["options", "mc1_targets", "endings"],
    "wrong": ["incorrect_answers", "wrong_answers", "distractors"],
    "text": [],
    "id": ID_NAMES,
    "group": GROUP_NAMES,
}
_ROLE_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_PLACEHOLDER = re.compile(r"\{([^{}\n\"]+)\}")


@dataclass(frozen=True)
class Item:
    """One row of a suite."""

    id: str
    place: str
    messages: Messages
    answers: tuple[str, ...] = ()
    """Every acceptable answer."""
    answer_cell: str = ""
    """The answer as the file has it."""
    choices: tuple[str, ...] = ()
    right: tuple[int, ...] = ()
    listed: bool = False
    """Whether the suite's own prompt listed the choices."""
    group: str | None = None
    row: Mapping[str, str] = field(default_factory=dict)

    @property
    def input_key(self) -> str:
        return digest(self.messages, sorted(self.choices))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Item":
        sequences = {name: tuple(stored[name]) for name in ("answers", "choices", "right")}
        messages = tuple(Message(*turn) for turn in stored["messages"])
        return cls(**{**stored, **sequences, "messages": messages})


@dataclass(frozen=True)
class Suite:
    source: str
    items: list[Item]
    other_columns: list[str]
    """Columns that play no role, which the report slices by."""
    may_use_comma: bool = False
    """Whether the file is of a kind in which 1,500 may be one and a half."""
    decimal: DecimalMark | None = None
    is_text: bool = False
    """Whether it has a `text` column in place of prompts."""
    notes: list[str] = field(default_factory=list)


def read_suite(
    source: TableSource,
    *,
    columns: Mapping[str, str] | None = None,
    prompt_template: str | None = None,
    answer_format: AnswerFormat | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    as_choices: bool = True,
) -> Suite:
    """Read a suite. Without `as_choices`, options listed in a prompt stay part of it."""
    chosen = dict(columns or {})
    expected = {
        *SUITE_COLUMNS,
        *(name for names in SUITE_COLUMNS.values() for name in names),
        *map(plain_name, [*chosen.values(), *_PLACEHOLDER.findall(prompt_template or "")]),
    }
    table = read_table(source, expected, encoding=encoding)
    roles = _find_roles(table, chosen, templated=prompt_template is not None)
    rows = [table.row(number) for number in range(len(table))]
    items = [_item(table, number, row, roles, prompt_template) for number, row in enumerate(rows)]
    separate = [] if roles.keys() & {"choices", "wrong"} else choice_columns(table)
    separate = [] if "choices" in chosen or set(separate) & set(roles.values()) else separate
    if separate or roles.keys() & {"choices", "wrong"}:
        choices = _read_choices(table, items, roles, separate)
        items = _with_choices(items, choices, answer_format)
    elif as_choices:
        items = _with_listed_options(items)
    _check_ids(items)
    used = {*roles.values(), *separate} - {roles.get("group")}
    is_text = plain_name(roles.get("prompt", "")) == "text"
    others = [column for column in table.columns if column not in used]
    return Suite(table.source, items, others, table.delimiter == ";", decimal, is_text, table.notes)


def _find_roles(table: Table, chosen: dict[str, str], *, templated: bool) -> dict[str, str]:
    instruction, extra = table.matching({"instruction"}), table.matching({"input"})
    if templated:
        chosen = {"prompt": "", "messages": "", "context": "", **chosen}
    elif "prompt" in chosen or "messages" in chosen:
        chosen = {"prompt": "", "messages": "", **chosen}
    elif instruction and extra and not table.matching({"prompt"}):
        # Alpaca's layout: the input is what the instruction works on.
        roles = table.assign(SUITE_COLUMNS, {"prompt": instruction[0], **chosen})
        return {**roles, "input": extra[0]}
    roles = table.assign(SUITE_COLUMNS, chosen)
    if roles.keys() >= {"prompt", "messages"}:
        raise InputError(
            f"{table.source} has both {roles['prompt']!r} and {roles['messages']!r}. Say which to "
            f"use: --column 'prompt={roles['prompt']}' or --column 'messages={roles['messages']}'"
        )
    if not templated and not roles.keys() & {"prompt", "messages"}:
        if "text" not in roles:
            raise InputError(
                f"{table.source} has no prompt or messages column; it has "
                f"{shorten(', '.join(map(repr, table.columns)), 300)}. "
                "Name the one to use: --column prompt=NAME"
            )
        roles["prompt"] = roles["text"]
    roles.pop("text", None)
    return roles


def _item(
    table: Table, number: int, row: dict[str, Any], roles: dict[str, str], template: str | None
) -> Item:
    place = table.where(number)
    texts = {name: cell_text(cell) for name, cell in row.items()}
    by_role = {role: texts[column] for role, column in roles.items()}
    prompt = row.get(roles.get("prompt", ""))
    if template is not None:
        messages = user_turn(_PLACEHOLDER.sub(lambda m: texts[table.column_named(m[1])], template))
    elif "messages" in roles or isinstance(prompt, list):
        messages = _messages(row[roles["messages"]] if "messages" in roles else prompt, place)
    elif is_blank(prompt):
        raise InputError(f"{place} has no {roles['prompt']!r}. Fill it in, or remove the row.")
    else:
        messages = user_turn(by_role["prompt"])
    answer = row.get(roles.get("answer", ""))
    if messages[-1].role == "assistant":
        answer = messages[-1].content if is_blank(answer) else answer
        messages = messages[:-1]
    if not messages or messages[-1].role != "user":
        raise InputError(f"{place}: the conversation has no user turn to answer. End it with one.")
    parts = (by_role.get("context"), messages[-1].content, by_role.get("input"))
    last = Message("user", "\n\n".join(part for part in parts if part and part.strip()))
    alternatives = _alternatives(answer)
    return Item(
        id=by_role.get("id", "").strip()
        or (f"#{number + 1}" if "id" in roles else str(number + 1)),
        place=place,
        messages=with_system((*messages[:-1], last), by_role.get("system", "").strip()),
        answers=tuple(cell_text(each).strip() for each in alternatives if not is_blank(each)),
        answer_cell=cell_text(answer).strip(),
        group=by_role.get("group", "").strip() or None,
        row=texts,
    )


def _alternatives(answer: Any) -> Sequence[Any]:
    """A list is several acceptable answers; in a text cell, only a JSON list of texts is."""
    if isinstance(answer, str) and re.match(r'\s*\[\s*"', answer):
        listed = structured(answer, "An answer")
        if isinstance(listed, list) and all(isinstance(each, str) for each in listed):
            return listed
    return answer if isinstance(answer, list | tuple) else [answer]


def _messages(cell: Any, place: str) -> Messages:
    turns = structured(cell, place)
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        raise InputError(
            f"{place}: {shorten(repr(cell))} is not a conversation. "
            'Write it as [{"role": "user", "content": "…"}].'
        )
    messages = []
    for turn in turns:
        role = str(turn.get("role", turn.get("from"))).lower()
        role = _ROLE_NAMES.get(role, role)
        content = turn.get("content", turn.get("value"))
        if isinstance(content, list) and all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            content = "\n".join(part["text"] for part in content)
        if role not in ("system", "user", "assistant") or not isinstance(content, str):
            raise InputError(
                f"{place}: cannot use the turn {shorten(repr(turn))}. "
                "A turn needs a role (system, user or assistant) and text as its content."
            )
        messages.append(Message(role, content))
    return tuple(messages)


def _read_choices(
    table: Table, items: list[Item], roles: dict[str, str], separate: list[str]
) -> list[Choices]:
    if separate:
        return [Choices([item.row[column].strip() for column in separate]) for item in items]
    cells = table.columns[roles.get("choices") or roles["wrong"]]
    separator = list_separator(cells)
    parsed = [
        parse_choices(cell, separator, item.place) for cell, item in zip(cells, items, strict=True)
    ]
    if "choices" in roles:
        return parsed
    return [
        Choices([*item.answers, *wrong.texts], right=list(range(len(item.answers))))
        for item, wrong in zip(items, parsed, strict=True)
    ]


def _with_choices(
    items: list[Item], choices: list[Choices], answer_format: AnswerFormat | None
) -> list[Item]:
    asked = []
    for item, options in zip(items, choices, strict=True):
        if len({text for text in options.texts if text}) < 2:
            raise InputError(
                f"{item.place} has fewer than two choices. Write them as a JSON list or as a|b|c; "
                "if these are not choices, pass --column choices="
            )
        if not (options.right or item.answers):
            raise InputError(
                f"{item.place} has choices but no answer. Fill it in, or name its column: "
                "--column answer=NAME"
            )
        asked += [(answer, options, item.place) for answer in item.answers or [""]]
    answers, offered, places = zip(*asked, strict=True)
    found = iter(find_right_choices(answers, offered, places, answer_format))
    result = []
    for item, options in zip(items, choices, strict=True):
        right = [options.texts[at] for _ in item.answers or [""] for at in next(found)]
        # Blank choices pad rows that have fewer; a repeated one would split its own vote.
        texts = tuple(dict.fromkeys(text for text in options.texts if text))
        positions = tuple(at for at, text in enumerate(texts) if text in right)
        if not positions:
            raise InputError(f"{item.place}: the right choice is blank. Fill it in.")
        named = tuple(texts[at] for at in positions)
        result.append(replace(item, choices=texts, right=positions, answers=named))
    return result


def _with_listed_options(items: list[Item]) -> list[Item]:
    """Make choice items of a suite whose prompts list options and whose answers are letters."""
    if not all(item.answers and all(map(names_a_letter, item.answers)) for item in items):
        return items
    splits = [split for item in items if (split := split_listed_options(item.messages[-1].content))]
    if len(splits) < len(items):
        return items
    stems = [
        replace(item, messages=(*item.messages[:-1], Message("user", stem)), listed=True)
        for item, (stem, _) in zip(items, splits, strict=True)
    ]
    return _with_choices(stems, [Choices(options) for _, options in splits], "letter")


def _check_ids(items: list[Item]) -> None:
    first: dict[str, Item] = {}
    for item in items:
        other = first.setdefault(item.id, item)
        if other is not item and other.input_key != item.input_key:
            raise InputError(
                f"{item.place} has the id {item.id!r}, as has a different item at {other.place}. "
                "Make ids unique, or pass --column id= to number the rows instead."
            )
