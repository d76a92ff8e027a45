import pytest

from tfverify.machine.host_load import cards_at_once, room_for_processes


@pytest.fixture
def host(tmp_path):
    """A root with 100 GiB free, and these files under /sys/fs/cgroup."""

    def make(groups, limits):
        files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
        files |= {"proc/meminfo": f"MemAvailable: {100 << 20} kB", "proc/self/cgroup": groups}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(("limit", "room"), [("max", 40), (8 << 30, 3), (1 << 30, 1)])
def test_a_jobs_limit_on_memory_bounds_the_processes(host, limit, room):
    assert room_for_processes(host("0::/job/step", {"job/memory.max": limit})) == room


def first_version(quota):
    folder = "cpu,cpuacct/pod"
    limits = {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}
    return "4:cpu,cpuacct:/pod", limits


@pytest.mark.parametrize(
    ("cores", "groups", "limits", "cards"),
    [
        (64, "0::/", {"cpu.max": "max 100000"}, 39),
        (1, "0::/", {}, 4),
        (64, "0::/", {"cpu.max": "50000 100000"}, 2),
        (64, "0::/", {"cpu.max": "10000 100000"}, 1),
        (64, "0::/job/step", {"job/cpu.max": "150000 100000"}, 6),
        (64, "0::/", {"memory.max": 8 << 30}, 2),
        (64, *first_version(100000), 4),
        (64, *first_version(-1), 39),
    ],
)
def test_cores_and_memory_both_bound_the_cards(host, cores, groups, limits, cards):
    assert cards_at_once(cores, host(groups, limits)) == cards
