import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import assay
from assay import CheckSpec
from assay.core.report import Finding, Guarantee, Report
from assay.render import render
from tests.support.suites import number_in, right, sums

MARKUP = '<img src=x><script>document.title="ran"</script> | [a](b) ![c](d) @team \x1b[2J\x00 ```'


@pytest.fixture
def report():
    rows = [
        {**row, "prompt": f"{row['prompt']} {MARKUP}", MARKUP: n % 2}
        for n, row in enumerate(sums(90))
    ]
    checks = [
        CheckSpec(name=MARKUP, suite=rows),
        CheckSpec(name="same", suite=sums(90)),
        CheckSpec(name="small", suite=sums(5)),
    ]

    def candidate(prompt):
        return MARKUP + "x" * 500 if "? <img" in prompt and number_in(prompt) % 2 else right(prompt)

    return assay.audit(
        right, candidate, suite=checks, all_items=True, system=MARKUP.replace("2", ""), out="run"
    )


def test_junit_is_valid_with_one_case_a_check(report):
    root = ElementTree.parse("run/junit.xml").getroot()
    outcomes = [[child.tag for child in case] for case in root.iter("testcase")]
    assert outcomes == [["failure", "system-out"], ["system-out"], ["skipped", "system-out"]]
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("3", "1", "1")


def test_markdown_keeps_text_as_text(report):
    html = MarkdownIt("commonmark").enable("table").render(render(report, "markdown"))
    assert html.count("<table>") == 2
    assert "| [a](b) ![c](d)" in html
    assert not any(live in html for live in ("<img", "<script", "<a ", "<code", "@team", "\x1b"))


def test_terminal_text_holds_no_control_character(report):
    text = render(report)
    assert "[a](b)" in text
    assert all(character.isprintable() for character in text.replace("\n", ""))


def test_unlike_guarantees_name_their_findings():
    def shown(*kinds):
        found = [
            Finding(name=name, summary="", guarantee=Guarantee(kind=kind))
            for name, kind in zip("abcdef", kinds, strict=False)
        ]
        return " ".join(render(Report(command="scan", summary="", findings=found)).split())

    assert "Guarantee: proof." in shown("proof", "proof")
    both = "Guarantee for a: proof. Guarantee for b, c, d and 2 more: estimate."
    assert both in shown("proof", *["estimate"] * 5)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_in_chromium(report, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    address = Path("run/report.html").resolve().as_uri()
    page.goto(address, wait_until="networkidle")

    assert (requests, complaints) == ([address], [])
    assert page.locator("img, script").count() == 0
    assert page.inner_text("#verdict") == "Fail"
    assert "<img src=x>" in page.inner_text("#check-0 .prompt")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#check-0 .slices tbody tr").count() == 2
    assert page.locator("#check-0 .trace .band").bounding_box()["height"] > 20

    def box(verdict, part):
        return page.locator(f".overview tr.{verdict} {part}").evaluate(
            "shape => { const box = shape.getBBox(); return [box.x, box.x + box.width] }"
        )

    assert box("fail", ".bar")[1] <= box("fail", ".zone")[1] <= box("pass", ".bar")[0] + 0.1
    assert box("undecided", ".bar")[0] < box("undecided", ".zone")[1] < box("undecided", ".bar")[1]

    hidden = page.locator("#check-0 .more article").first
    assert not hidden.is_visible()
    page.click("#check-0 .more > summary")
    assert hidden.is_visible()


@pytest.mark.parametrize("format", ["text", "json", "html", "markdown", "junit"])
def test_every_kind_of_report_renders_in_every_format(format):
    def broken(prompt):
        raise ValueError("no")

    reports = [
        assay.profile(right, suite=sums(1)),
        assay.profile(broken, suite=sums(3)),
        assay.audit(right, broken, suite=sums(3), tolerance=0),
        assay.audit(right, right, suite=sums(3), dry_run=True),
    ]
    for each in reports:
        text = render(each, format)
        assert "suite" in text
        assert "None" not in text
