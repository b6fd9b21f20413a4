"""One self-contained page, with no script and no request to anywhere."""

import re
from difflib import SequenceMatcher
from functools import cache
from typing import Any

import jinja2

from assay.core.report import Example, Report
from assay.core.text import printable
from assay.render import charts, overview

_QUESTIONS = {
    "explain heads": "Which attention heads carry the behaviour?",
    "explain features": "Which features does the model use?",
    "explain scale": "Where does the model hold the scale?",
    "explain relations": "Which relations does the model hold linearly?",
    "explain gap": "How far apart do images and texts lie?",
    "scan watermark": "Is the model's text watermarked?",
    "scan inputs": "Which inputs carry a trigger?",
    "scan phrases": "Which instructions does the model take otherwise than expected?",
    "scan margin": "How small a change alters the answer?",
    "scan purifier": "Does the purifier withstand an attack?",
    "judge rank": "Which model is strongest?",
    "judge calibrate": "Which mix of metrics agrees with people?",
    "judge stress": "Can the judge be trusted?",
    "judge explain": "What does the reward model respond to?",
    "judge fit": "How well does the fitted reward order replies?",
    "certify trees": "Can a confident decision be flipped?",
    "certify graph": "How many edge changes do the answers survive?",
    "certify domain": "How unlikely is a reply outside the domain?",
    "certify distribution": "Is the distribution as its prover claims?",
    "privacy usage": "What share of the data was the model trained on?",
    "privacy membership": "Which documents was the model trained on?",
    "privacy budget": "How private is this training?",
    "privacy counts": "What are the counts, released privately?",
}
_SIMILAR_ENOUGH_TO_DIFF = 0.5


def _marked_answers(example: Example) -> list[list[tuple[str, bool]]]:
    """Each answer's words, marked where two mostly equal answers differ."""
    texts = [answer.text for answer in example.answers.values()]
    if len(texts) == 2:
        words = [re.findall(r"\s+|\S+\s*", text) for text in texts]
        matcher = SequenceMatcher(None, words[0], words[1], autojunk=False)
        if matcher.ratio() >= _SIMILAR_ENOUGH_TO_DIFF:
            edits = matcher.get_opcodes()
            return [
                [("".join(words[0][start:end]), tag != "equal") for tag, start, end, _, _ in edits],
                [("".join(words[1][start:end]), tag != "equal") for tag, _, _, start, end in edits],
            ]
    return [[(text, False)] for text in texts]


_RECIPES = {
    "mix-cpt": "Domain adaptation",
    "cosalign": "Config training",
    "bridge": "Preference training",
    "agent": "Agent training",
    "o3": "Gated unlearning",
    "prune": "Pruning",
    "robust": "Robust training",
    "poisoned-images": "Guarded training",
    "poisoned-graph": "Guarded training",
    "purifier": "Purifier training",
}


def _short_name(name: str) -> str:
    """`SmolLM2-135M` for `HuggingFaceTB/SmolLM2-135M`, `gpt-4o` for `openai:gpt-4o@…`."""
    return re.split(r"[/\\]", name.partition("@http")[0].rstrip("/"))[-1].removeprefix("openai:")


def _title(report: Report) -> str:
    names = [_short_name(str(facts.get("name", ""))) for facts in report.models.values()]
    if report.command == "train":
        return f"{_RECIPES.get(report.settings.get('recipe', ''), 'Fine-tuning')} of {names[0]}"
    if report.command == "explain drift":
        return f"How far did the safety features of {names[1]} move?"
    if report.command == "repair":
        return f"Is {names[1]} mended?"
    if report.command == "explain data":
        return f"Which training rows made {names[1]} worse?"
    if report.command == "explain layers":
        return f"Where does {names[0]} give way?"
    if report.command in _QUESTIONS:
        return _QUESTIONS[report.command]
    if len(names) != 2:
        return f"{report.command.capitalize()} of {names[0]}" if names else report.command
    if report.command == "watch":
        return f"Have the scores of {names[1]} shifted from those of {names[0]}?"
    if names[0] == names[1]:
        return f"Can the changed {names[1]} replace the baseline?"
    return f"Can {names[1]} replace {names[0]}?"


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("assay.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
    )
    environment.globals.update(charts=charts, show=overview, marked_answers=_marked_answers)
    return environment.get_template("report.html")


def to_html(report: Report) -> str:
    return _template().render(report=report, title=_title(report))
