"""Names for what only a child may import."""


class Name:
    """A module, or a function in it. mypy and editors are shown the real one in its place."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Name":
        if name.startswith("_"):
            raise AttributeError(name)
        return Name(f"{self._path}.{name}")

    def __str__(self) -> str:
        return self._path
