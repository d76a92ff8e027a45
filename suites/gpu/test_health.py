import pytest

from tfverify.diagnosis import health_rules
from tfverify.diagnosis.findings import Topic
from tfverify.report.format import Series

pytestmark = pytest.mark.layer("health")

BLOCK_MIB = 64


@pytest.mark.full
@pytest.mark.layer("device")
@pytest.mark.needs(Topic.DRIVER)
def test_memory_has_no_ecc_errors(gpu, machine, assert_healthy):
    assert_healthy("ECC", health_rules.ecc(gpu, machine.card(gpu)))


@pytest.mark.full
@pytest.mark.layer("device")
@pytest.mark.needs(Topic.DRIVER)
def test_bad_rows_are_replaced(gpu, machine, assert_healthy):
    assert_healthy("retired or remapped rows", health_rules.repairs(gpu, machine.card(gpu)))


@pytest.mark.full
def test_memory_holds_patterns(lab, target, notes):
    gpu = lab.gpu(target)
    free_mib = (gpu.free_mib or gpu.memory_mib or 1024) if gpu else 512
    # A Jetson's memory is the host's too.
    blocks = max(int((0.5 if lab.machine.host.tegra else 0.9) * free_mib / BLOCK_MIB), 2)

    lab.release_devices()  # a fresh process, whose allocator holds nothing
    covered = BLOCK_MIB * lab.worker(target).run("health.fill_memory", blocks, BLOCK_MIB)

    notes.detail = f"patterns held over {covered:,} MiB of {target}"
    if gpu and 2 * covered < blocks * BLOCK_MIB:
        raise MemoryError(f"only {covered:,} of {free_mib:,} free MiB could be tested")


@pytest.mark.full
@pytest.mark.gpu_only
@pytest.mark.alone("load")
def test_runs_unthrottled(lab, target, gpu, assert_healthy):
    load = lab.load("load", target, seconds=3)

    hottest = max(load.known("celsius"), default=None)
    assert_healthy("throttle reasons", health_rules.throttling(gpu, load.throttles, hottest))


@pytest.mark.full
@pytest.mark.gpu_only
@pytest.mark.alone("load")
def test_link_has_its_width(lab, target, gpu, machine, assert_healthy):
    load = lab.load("load", target, seconds=3)

    width = max(load.known("link_width"), default=None)
    assert_healthy("PCIe link width", health_rules.link(gpu, machine.card(gpu), width))


@pytest.mark.asked_by("soak_s")
@pytest.mark.alone("soak")
def test_soak_changes_nothing(lab, target, assert_healthy, notes):
    load = lab.load("soak", target, lab.settings.soak_s)

    points = tuple(load.rates[:: max(len(load.rates) // 200, 1)])
    notes.curves = (Series(name="soak, TFLOP/s", gpu=target.gpu, over="second", points=points),)
    rates = [rate for _, rate in load.rates]
    throttles = f"throttled by {', '.join(load.throttles)}" if load.throttles else ""
    assert_healthy("soak", health_rules.soak(str(target), target.gpu, rates, throttles))
