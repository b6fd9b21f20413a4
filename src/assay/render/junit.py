"""A report for a CI system: one test case a finding, with an undecided one skipped."""

from xml.etree import ElementTree

from assay.core.report import Report
from assay.core.text import printable
from assay.render.overview import overview


def to_junit(report: Report) -> str:
    verdicts = [finding.verdict for finding in report.findings]
    name = printable(f"assay {report.command}")
    counts = {
        "tests": str(len(verdicts)),
        "failures": str(verdicts.count("fail")),
        "skipped": str(verdicts.count("undecided")),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", {"name": name, **counts})
    for finding in report.findings:
        case = ElementTree.SubElement(
            suite, "testcase", name=printable(finding.name), classname=name
        )
        if tag := {"fail": "failure", "undecided": "skipped"}.get(finding.verdict or ""):
            ElementTree.SubElement(case, tag, message=printable(finding.summary))
        columns = overview(report.model_copy(update={"findings": [finding]}))
        figures = [f"{title}: {cells[0]}" for title, cells in columns.items()]
        lines = [finding.summary, *figures, *finding.notes, *report.warnings]
        ElementTree.SubElement(case, "system-out").text = printable("\n".join(lines))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
