from tfverify.inputs.cache import cache_folder
from tfverify.run.arguments import path_option


def test_a_user_without_a_home(monkeypatch):
    def unknown(uid):
        raise KeyError(uid)

    for name in ("HOME", "XDG_CACHE_HOME", "TFVERIFY_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", unknown)
    assert (cache_folder(None).name, path_option("~/a").name) == ("tfverify", "a")
