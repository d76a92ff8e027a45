from pathlib import Path

import pytest

from tfverify.fleet.hosts import read_hosts


@pytest.mark.parametrize(
    "name", ["-oProxyCommand=x", "a;b", "$(id)", "a b", "a//python=x", "u@-x", "../a", ""]
)
def test_a_name_that_is_no_host_is_refused(name, command):
    Path("hosts").write_text(f"# the rack\n{name}\n")

    command("fleet", "--hosts=hosts").assert_refused("line 2" if name else "names no host")
    assert command("fleet", "--", name).status == 4 and not Path("reports").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hosts_file_reads_as_a_clean_one(encoding):
    Path("hosts").write_bytes(
        "# rack 1\r\n\r\n  a1 # new\r\nme@a2.example.org\r\nA1".encode(encoding)
    )

    assert [host.lower() for host in read_hosts([], Path("hosts"))] == ["a1", "me@a2.example.org"]
