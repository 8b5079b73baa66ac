"""What `verify` found, as its last line, as JUnit XML, and as a log for each failure."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from flimfpga.common.files import new_file
from flimfpga.sim.benches.runner import CheckOutcome

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd]")


@dataclass(frozen=True)
class Finding:
    """One stage's checks, on so many `pixels`. `subject` says what a core's benches ran on."""

    stage: str
    pixels: int
    outcomes: list[CheckOutcome]
    subject: str = ""

    @property
    def failures(self) -> list[CheckOutcome]:
        return [outcome for outcome in self.outcomes if outcome.failure]


def summarise(name: str, findings: list[Finding]) -> str:
    """One line, for a run with no failure."""
    parts = [f"{name} is bit-exact: {' = '.join(['reference', *(finding.stage for finding in findings)])}"]
    if software := [finding for finding in findings if not finding.subject]:
        no_core = ", and no core was simulated" if software == findings else ""
        pooled = " and a pooled frame" * any(each.name == "pooling" for found in software for each in found.outcomes)
        parts.append(f"{software[0].pixels:,} pixels{pooled} in software{no_core}")
    parts += [f"{finding.stage}: {finding.subject}" for finding in findings if finding.subject]
    return ". ".join(parts)


def write_logs(findings: list[Finding], folder: Path) -> list[Path]:
    paths = []
    for finding in findings:
        for outcome in finding.failures:
            paths.append(folder / f"{finding.stage}.{outcome.name}.log")
            with new_file(paths[-1]) as place:
                place.write_text(f"{outcome.failure}\n\n{outcome.log}", encoding="utf-8", errors="replace")
    return paths


def write_junit(name: str, seed: int, findings: list[Finding], path: Path) -> None:
    """A suite for each stage, and a case for each of its checks."""

    def add(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {key: _NOT_XML.sub("?", str(text)) for key, text in values.items()})

    root = ElementTree.Element("testsuites", name="flimfpga verify")
    for finding in findings:
        seconds = f"{sum(outcome.seconds for outcome in finding.outcomes):.3f}"
        counts = {"tests": len(finding.outcomes), "failures": len(finding.failures), "errors": 0}
        suite = add(root, "testsuite", name=finding.stage, time=seconds, **counts)
        properties = add(suite, "properties")
        for key, value in {"of": name, "seed": seed, "pixels": finding.pixels, "subject": finding.subject}.items():
            add(properties, "property", name=key, value=value)
        for outcome in finding.outcomes:
            case = add(suite, "testcase", classname=finding.stage, name=outcome.name, time=f"{outcome.seconds:.3f}")
            if outcome.failure:
                add(case, "failure", message=outcome.failure).text = _NOT_XML.sub("?", outcome.log)
    ElementTree.indent(root)
    with new_file(path) as place:
        ElementTree.ElementTree(root).write(place, encoding="utf-8", xml_declaration=True)
