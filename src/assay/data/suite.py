"""A user's suite: from a table to items."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from assay.core.errors import InputError
from assay.core.messages import (
    DATA,
    Message,
    images_in,
    last_text,
    user_turn,
    with_last_text,
    with_system,
)
from assay.core.text import counted
from assay.data.choice_items import with_column_choices, with_listed_options
from assay.data.choices import AnswerFormat, choice_columns, structured
from assay.data.conversations import read_conversation, with_images
from assay.data.images import IMAGE_NAMES, ImageReader, image_columns
from assay.data.item import Item
from assay.data.numbers import DecimalMark
from assay.data.reader import TableSource, read_table, source_folder
from assay.data.table import Table, all_names, cell_text, is_blank, plain_name

ID_NAMES = ["item_id", "example_id", "question_id", "sample_id", "task_id", "doc_id", "uid"]
GROUP_NAMES = ["group_id", "cluster", "cluster_id"]
SUITE_COLUMNS = {
    "messages": ["conversation", "conversations", "dialogue"],
    "prompt": ["question", "input", "instruction", "query", "problem", "user_prompt"],
    "context": ["passage"],
    "image": IMAGE_NAMES,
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
_GOLD_NAMES = {"ground_truth", "gold", "reference", "target", "expected", "expected_answer"}
_PLACEHOLDER = re.compile(r"\{([^{}\n\"]+)\}")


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
    needs_prompt: bool = True,
    other_names: Sequence[str] = (),
    arrange: Callable[[Table], Table] = lambda table: table,
) -> Suite:
    """Read a suite. Without `as_choices`, options listed in a prompt stay part of it."""
    chosen = dict(columns or {})
    filled = set(map(plain_name, _PLACEHOLDER.findall(prompt_template or "")))
    expected = {
        *filled,
        *other_names,
        *all_names(SUITE_COLUMNS),
        *map(plain_name, chosen.values()),
    }
    table = arrange(read_table(source, expected, encoding=encoding))
    if not needs_prompt and prompt_template is None and "prompt" not in chosen:
        pictured = chosen.get("image", table.matching({"image", *IMAGE_NAMES}))
        prompt_template = "" if pictured else None
    roles = _find_roles(table, chosen, templated=prompt_template is not None)
    images, columns_of_images = (
        ImageReader(source_folder(source)),
        image_columns(table, roles, chosen),
    )
    items = [
        _item(table, number, roles, prompt_template, images, columns_of_images)
        for number in range(len(table))
    ]
    separate = [] if roles.keys() & {"choices", "wrong"} else choice_columns(table)
    # Two columns such as a and b that fill a template are its operands.
    operands = len(separate) == 2 and {*map(plain_name, separate)} <= filled
    if "choices" in chosen or operands or set(separate) & set(roles.values()):
        separate = []
    if separate or roles.keys() & {"choices", "wrong"}:
        items = with_column_choices(
            table, items, roles, separate, answer_format, as_choices=as_choices
        )
    elif as_choices:
        items = with_listed_options(items, table.notes)
    _note_doubts(table, roles, chosen)
    _check_ids(items)
    used = {*roles.values(), *separate, *columns_of_images} - {roles.get("group")}
    is_text = plain_name(roles.get("prompt", "")) == "text"
    others = [column for column in table.columns if column not in used]
    return Suite(table.source, items, others, table.delimiter == ";", decimal, is_text, table.notes)


def _find_roles(table: Table, chosen: dict[str, str], *, templated: bool) -> dict[str, str]:
    # A column that is called data is seldom meant so, and has that role only by name.
    known = SUITE_COLUMNS | ({DATA: list[str]()} if DATA in chosen else {})
    instruction = table.matching({"prompt"}) or table.matching({"instruction"})
    extra = table.matching({"input"})
    if templated:
        chosen = {"prompt": "", "messages": "", "context": "", **chosen}
    elif "prompt" in chosen or "messages" in chosen:
        chosen = {"prompt": "", "messages": "", **chosen}
    elif len(instruction) == len(extra) == 1:
        # Alpaca's layout: the input is what the instruction works on.
        roles = table.assign(known, {"prompt": instruction[0], **chosen})
        return roles if roles.get(DATA) == extra[0] else {**roles, "input": extra[0]}
    roles = table.assign(known, chosen)
    if roles.keys() >= {"prompt", "messages"}:
        raise InputError(
            f"{table.source} has both {roles['prompt']!r} and {roles['messages']!r}. Say which to "
            f"use: --column 'prompt={roles['prompt']}' or --column 'messages={roles['messages']}'"
        )
    if not templated and not roles.keys() & {"prompt", "messages"}:
        if "text" not in roles:
            raise InputError(
                f"{table.source} has no prompt or messages column; it has {table.listing()}. "
                "Name the one to use: --column prompt=NAME"
                + ", or for a classifier pass --scorer classification"
                * ("image" in roles)
            )
        roles["prompt"] = roles["text"]
    roles.pop("text", None)
    return roles


def _note_doubts(table: Table, roles: dict[str, str], chosen: dict[str, str]) -> None:
    rivals = [name for name in table.matching(_GOLD_NAMES) if name not in roles.values()]
    if rivals and "answer" in roles and "answer" not in chosen:
        table.notes.append(
            f"{table.source}: the right answers were read from {roles['answer']!r}. If they are in "
            f"{rivals[0]!r}, pass --column 'answer={rivals[0]}'"
        )
    if "group" in roles and (blanks := sum(map(is_blank, table.columns[roles["group"]]))):
        table.notes.append(
            f"{table.source}: {counted(blanks, 'row')} with no group, each counted alone."
        )


def _item(
    table: Table,
    number: int,
    roles: dict[str, str],
    template: str | None,
    images: ImageReader,
    pictured: Sequence[str],
) -> Item:
    place, row = table.where(number), table.row(number)
    shown = {column: images.in_cell(row[column], place) for column in pictured}
    for column, each in shown.items():
        # An item holds each image once, and its row only a path or the key.
        if not isinstance(row[column], str) or ";base64," in row[column]:
            row[column] = " ".join(image.key for image in each)
    texts = {name: cell_text(cell) for name, cell in row.items()}
    by_role = {role: texts[column] for role, column in roles.items()}
    prompt = row.get(roles.get("prompt", ""))
    if template is not None:
        messages = user_turn(_PLACEHOLDER.sub(lambda m: texts[table.column_named(m[1])], template))
    elif "messages" in roles or isinstance(prompt, list):
        column = roles.get("messages") or roles["prompt"]
        messages = read_conversation(row[column], place, images)
        if images_in(messages):
            texts[column] = json.dumps([turn.identity() for turn in messages], ensure_ascii=False)
    elif is_blank(prompt):
        raise InputError(f"{place} has no {roles['prompt']!r}. Fill it in, or remove the row.")
    else:
        messages = user_turn(by_role["prompt"])
    answer = row.get(roles.get("answer", ""))
    if messages[-1].role == "assistant":
        answer = messages[-1].content if is_blank(answer) else answer
        messages = messages[:-1]
    if not messages or messages[-1].role not in ("user", DATA):
        raise InputError(f"{place}: the conversation has no user turn to answer. End it with one.")
    parts = (by_role.get("context"), last_text(messages), by_role.get("input"))
    messages = with_last_text(messages, "\n\n".join(x for x in parts if x and x.strip()))
    messages += (Message(DATA, by_role[DATA]),) if by_role.get(DATA, "").strip() else ()
    messages = with_images(messages, [image for each in shown.values() for image in each], place)
    alternatives = _alternatives(answer)
    return Item(
        id=by_role.get("id", "").strip()
        or (f"#{number + 1}" if "id" in roles else str(number + 1)),
        place=place,
        messages=with_system(messages, by_role.get("system", "").strip()),
        answers=tuple(cell_text(each).strip() for each in alternatives if not is_blank(each)),
        answer_cell=cell_text(answer).strip(),
        group=by_role.get("group", "").strip() or None,
        row=texts,
    )


def _alternatives(answer: Any) -> Sequence[Any]:
    """A list is several acceptable answers, also where a text cell spells a list of texts."""
    if isinstance(answer, str) and re.match(r"""\s*[\[{]\s*["']""", answer):
        listed = (
            _alternatives(value) if (value := structured(answer, "An answer")) != answer else []
        )
        if listed and all(isinstance(each, str) for each in listed):
            return listed
    if isinstance(answer, dict) and answer.keys() == {"text", "answer_start"}:  # SQuAD's layout.
        return _alternatives(answer["text"])
    return answer if isinstance(answer, list | tuple) else [answer]


def _check_ids(items: list[Item]) -> None:
    first: dict[str, Item] = {}
    for item in items:
        other = first.setdefault(item.id, item)
        if other is not item and other.input_key != item.input_key:
            raise InputError(
                f"{item.place} has the id {item.id!r}, as has a different item at {other.place}. "
                "Make ids unique, or pass --column id= to number the rows instead."
            )
