"""Which hosts are still to run, and a report from each."""

import glob
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tfverify.child.process import Children
from tfverify.diagnosis.profile import Profile
from tfverify.diagnosis.rules.fleet import HOST_NOT_RUN
from tfverify.files import new_name, read_bytes, write_atomically
from tfverify.fleet.hosts import alias_of
from tfverify.fleet.reports import read_nodes
from tfverify.fleet.ssh import RemoteRequest, no_report, visit
from tfverify.judging.fleet import has_a_wrong_result
from tfverify.progress import ProgressCallback
from tfverify.render.figures import counted
from tfverify.report.format import Report, new_report
from tfverify.report.redaction import redact
from tfverify.report.storage import LIMIT_MIB, write_report

_EARLIER = "earlier"


def _as_kept(report: Report, request: RemoteRequest) -> Report:
    return redact(report, alias_of(report.host)) if request.redacted else report


def has_passed(file: Path, request: RemoteRequest, profile: Profile | None) -> bool:
    """An earlier pass says nothing of what its run was not asked to check."""
    report = read_nodes([file])[0].report
    asked = _as_kept(new_report(request.on_gpu, request=request.identity), request).request
    wanted = ("passed", asked, profile)
    return report is not None and (report.verdict, report.request, report.profile) == wanted


def _still_counts(file: Path) -> bool:
    """A later pass erases neither a wrong result nor timings."""
    report = read_nodes([file])[0].report
    if report is None:
        return False
    return has_a_wrong_result(report) or (report.verdict != "failed" and bool(report.benchmarks))


def earlier_reports(files: Iterable[Path]) -> list[Path]:
    """Those of the same hosts that a rerun has set aside, and that still count."""
    return [
        copy
        for file in files
        for copy in file.parent.glob(f"{_EARLIER}/*/{glob.escape(file.name)}")
    ]


def _keep_copies(files: Iterable[Path], progress: ProgressCallback) -> None:
    """The rest go to a hidden folder, which `compare` passes over unless it is given that one."""
    when, kept = new_name("{when}").name, Counter[Path]()
    for file in filter(Path.exists, files):
        folder = file.parent / (_EARLIER if _still_counts(file) else ".replaced") / when
        write_atomically(folder / file.name, read_bytes(file, LIMIT_MIB))
        kept[folder] += 1
    for folder, count in kept.items():
        progress(f"kept {counted(count, 'earlier report')} in {folder}", keep=True)


def collect_reports(
    files: dict[str, Path], request: RemoteRequest, jobs: int, progress: ProgressCallback
) -> None:
    _keep_copies(files.values(), progress)
    # Until a host has answered it has a failed report, so that it can never be overlooked.
    for host, file in files.items():
        write_report(_as_kept(no_report(host, request, HOST_NOT_RUN), request), file)
    progress(f"running on {counted(len(files), 'host')}, up to {jobs} at once")
    pool = ThreadPoolExecutor(jobs)
    with Children() as children:
        try:
            visits = {pool.submit(visit, children, host, request): host for host in files}
            for number, done in enumerate(as_completed(visits), 1):
                host, report = visits.pop(done), _as_kept(done.result(), request)
                write_report(report, files[host])
                causes = ", ".join(found.id for found in report.findings if found.is_error)
                progress(
                    f"[{number}/{len(files)}] {report.host}: {report.verdict} {causes}".rstrip(),
                    number / len(files),
                    keep=True,
                )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
