"""Judges a report that someone sent from a real card, by today's rules."""

from tfverify.diagnosis.diagnose import diagnose
from tfverify.diagnosis.rules.limits import underperforms
from tfverify.render import views
from tfverify.render.terminal import as_text
from tfverify.report.redaction import REDACTED
from tfverify.run.stored import read_run


def errors_in(file):
    """The ids of the errors that its facts and its cards' speeds give."""
    report = read_run(file)
    assert report.host == REDACTED, "make it with --redact"
    assert as_text(views.single(report))
    machine = report.machine
    findings = diagnose(machine, report.profile, True, (), report.gpus_left_out)
    for speed in report.limits:
        findings += underperforms(machine, machine.gpus[speed.gpu], speed)
    return {finding.id for finding in findings if finding.is_error}
