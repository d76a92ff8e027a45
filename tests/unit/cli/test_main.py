from tests.support import report, saved


def test_a_fault_of_our_own_is_called_ours(command, monkeypatch):
    monkeypatch.setattr("tfverify.render.views.single", None)
    done = command("show", saved("a.json", report()))
    assert done.status == 1 and done.err.startswith("tfverify itself failed")


def test_a_bare_tfverify_prints_help(command):
    done = command()
    assert done.status == 0 and "doctor" in done.out
