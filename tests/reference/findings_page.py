"""The reference of findings."""

from backends.analysis.findings import CODES
from backends.analysis.findings.causes import EXPLAINED_BY
from tests.reference.markdown import in_code, paragraph, table

TITLE = "Findings"
SOURCE = "the findings' codes"


def blocks():
    yield paragraph("""
        A finding says what llmduel saw and what to try. A warning means that the result may mislead you; a note is
        worth knowing. Warnings come first, and then the order is that of this table.
        [`--fail-on CODE`](../commands/run.md#in-a-script) exits 1 on any of them.""")
    rows = [(f"`{name}`", code.severity, code.meaning) for name, code in CODES.items()]
    yield table(("Code", "Severity", "Raised when"), rows)
    yield "## One cause, one finding"
    yield paragraph("""
        The screen, the terminal and the reports leave out an effect where its cause holds for the same side. The JSON
        and `--fail-on` keep every finding.""")
    rows = [(f"`{effect}`", in_code(causes)) for effect, causes in EXPLAINED_BY.items()]
    yield table(("Left out", "Beside"), rows)
