from tfverify.diagnosis.fixes.commands import Commands
from tfverify.machine.facts import (
    Host,
    Machine,
)


def test_lines_for_cmd():
    cmd = Commands(Machine(Host(system="Windows", shell="cmd", variables={"PATH": r"C:\A\;C:\b"})))

    assert (
        cmd.line(r"C:\my env\python.exe", "numpy<2", "5%")
        == r'"C:\my env\python.exe" "numpy<2" "5"^%""'
    )
    assert cmd.drop_from_path(r"c:\a") == r'set "PATH=%PATH:C:\A\;=%"'
    assert cmd.set("X", 'a&b "c&d"') == 'set X=a^&b "c&d"'
