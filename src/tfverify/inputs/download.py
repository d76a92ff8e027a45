"""Downloads into the cache. pooch retries, checks the hash, and moves only a whole file there."""

import re
from pathlib import Path

from tfverify.errors import UsageError
from tfverify.inputs.cache import Asset, cached
from tfverify.progress import ProgressCallback, silent

_RETRIES, _TIMEOUT_S = 2, 30


class Unavailable(UsageError):
    """A file is not in the cache and could not be put there."""


class _Progress:
    """What pooch asks of a progress bar. A line for each tenth reads well in a CI log too."""

    def __init__(self, name: str, progress: ProgressCallback) -> None:
        self._progress = progress
        self.total = self._done = 0
        self._name = name

    def update(self, size: int) -> None:
        before, self._done = self._done, self._done + size
        if before < self.total and 10 * before // self.total < 10 * self._done // self.total:
            share = min(self._done / self.total, 1)
            self._progress(f"{self._name}: {share:.0%} of {self.total / 1e6:.0f} MB", share)

    def reset(self) -> None:
        self.total = 0  # pooch goes on to report the whole again

    def close(self) -> None:
        pass


def _unavailable(asset: Asset, folder: Path, why: str) -> Unavailable:
    return Unavailable(
        f"{asset.name}: {why}. On a machine with a network, run `tfverify fetch {asset.name}` and "
        f"copy its cache here, or download {asset.url} and save it as {folder / asset.file}"
    )


def _cause(error: Exception) -> str:
    """In our own words, because the libraries' messages can quote a proxy's password."""
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    causes = {
        requests.exceptions.ProxyError: "the proxy refused, or cannot be reached",
        requests.exceptions.SSLError: "the server's certificate is not trusted",
        requests.Timeout: "the server did not answer in time",
        requests.ConnectionError: "the server cannot be reached",
        requests.exceptions.ChunkedEncodingError: "the transfer broke off",
        requests.RequestException: re.sub(r"(?<!^)(?=[A-Z][a-z])", " ", type(error).__name__),
        ValueError: "what came does not have the published checksum",
    }
    return next(cause for kind, cause in causes.items() if isinstance(error, kind))


def obtain(
    asset: Asset, folder: Path, *, offline: bool = False, progress: ProgressCallback = silent
) -> Path:
    """The asset's verified file, downloaded first if the cache lacks it."""
    path = folder / asset.file
    if found := cached(asset, folder):
        return found
    if offline:
        state = "has the wrong checksum" if path.exists() else "is not there"
        raise _unavailable(asset, folder, f"{path} {state}")
    import pooch  # slow to import, and seldom needed
    import requests

    pooch.get_logger().setLevel("ERROR")
    progress(f"Downloading {asset.name} from {asset.url}", keep=True)
    shelf = pooch.Pooch(
        path=folder,
        base_url="",
        registry={asset.file: asset.checksum},
        urls={asset.file: asset.url},
        retry_if_failed=_RETRIES,
    )

    def downloader(url: str, target: str, _: object) -> None:
        options = {"chunk_size": 1 << 18, "timeout": _TIMEOUT_S}
        pooch.HTTPDownloader(progressbar=_Progress(asset.name, progress), **options)(
            url, target, shelf
        )

    try:
        folder.mkdir(parents=True, exist_ok=True)
        shelf.fetch(asset.file, downloader=downloader)
        path.chmod(0o644)  # a temporary file is private, and a cache may be shared
    except (requests.RequestException, ValueError) as error:
        raise _unavailable(asset, folder, f"the download failed: {_cause(error)}") from None
    except OSError as error:
        raise UsageError(f"{folder}: cannot be written: {error.strerror or error}") from None
    return path
