"""Listing, downloading and range-reading Hugging Face repositories, with failures put in plain words.

huggingface_hub does the work, so HF_TOKEN, HF_ENDPOINT, HF_HOME and HF_HUB_OFFLINE all apply, and a download
that was cut off never appears under its final name.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.formatting import format_bytes
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.refs import HubRef
from workbench.settings import Settings

_SHA256 = re.compile(r"[0-9a-f]{64}")


class HubError(WorkbenchError):
    """A repository or one of its files cannot be had."""


class MissingFileError(HubError):
    """The repository exists and lacks the file."""


@dataclass(frozen=True)
class Hub:
    offline: bool = False
    mirror: Path | None = None
    """A plain folder of `owner/name/file`, as in a bundle. A repository found there is never looked up."""
    cache: Path | None = None
    """Where downloads go, if not to the Hugging Face cache."""
    max_file_bytes: int | None = None
    """A larger file is refused before it is downloaded."""
    listings: Path | None = None
    """Where each commit's list of files is kept, so that a downloaded model opens with no look-up."""
    copy: Path | None = None
    """Which of a repository's `local_copies` to read, if not the first."""

    @classmethod
    def from_settings(cls, settings: Settings) -> "Hub":
        mirror = Path(settings.hub_mirror) if settings.hub_mirror else None
        # A shared server keeps no lists, since visitors could make it keep any number.
        listings = settings.cache / "listings" if settings.active_profile == "local" else None
        return cls(offline=settings.active_profile == "kiosk", mirror=mirror, listings=listings)

    def list_files(self, ref: HubRef) -> list[str]:
        """Every file of the repository; when the hub cannot be reached, those that are on this machine."""
        _check_names(ref)
        if mirrored := self._mirrored(ref):
            return _files_under(mirrored)
        from huggingface_hub import HfApi

        try:
            with self._online(ref):
                info = HfApi().model_info(ref.repo, revision=ref.revision, timeout=10, token=_token(ref))
        except HubError:
            if snapshot := self._snapshot(ref):
                return _files_under(snapshot)
            raise
        names = sorted(sibling.rfilename for sibling in info.siblings or ())
        if self.listings and info.sha and info.sha.isalnum():
            with suppress(OSError):  # a read-only cache still serves
                (self.listings / ref.repo).mkdir(parents=True, exist_ok=True)
                (self.listings / ref.repo / f"{info.sha}.json").write_text(json.dumps({"version": 1, "files": names}))
        return names

    def remembered_files(self, ref: HubRef, copy: Path) -> list[str]:
        """Every file of the commit that a local copy is of, or none if the hub was never asked about it."""
        if self.listings:
            with suppress(OSError, ValueError, KeyError):
                return list(json.loads((self.listings / ref.repo / f"{copy.name}.json").read_bytes())["files"])
        return []

    def local_copies(self, ref: HubRef) -> list[Path]:
        """The cache's folder for the revision, and for main then those of its earlier commits, the latest first.

        Any program that downloads one small file after main has moved leaves the weights behind in such a folder.
        They are found by the cache's documented layout, since the client's own helpers are slow to import.
        """
        from huggingface_hub.constants import HF_HUB_CACHE

        _check_names(ref)
        if self._mirrored(ref) or (ref.anonymous and not self.cache):
            return []
        repo = Path(self.cache or HF_HUB_CACHE) / f"models--{ref.repo.replace('/', '--')}"
        pointers = [path for path in (repo / "refs").rglob("*") if path.is_file()]
        commits = {path.relative_to(repo / "refs").as_posix(): path.read_text().strip() for path in pointers}
        revision = ref.revision or "main"
        copies = [repo / "snapshots" / commits.get(revision, revision)]
        if not ref.revision and "main" in commits:
            earlier = [path for path in (repo / "snapshots").glob("*/") if path.name not in commits.values()]
            copies += sorted(earlier, key=lambda path: -path.stat().st_mtime)
        return [path for path in copies if path.is_dir()]

    def cached(self, ref: HubRef, name: str) -> Path | None:
        """The file, if it is already on this machine."""
        _check_names(ref, name)
        folder = self._mirrored(ref) or self._snapshot(ref)
        return folder / name if folder and (folder / name).is_file() else None

    def sha256(self, ref: HubRef, name: str) -> str | None:
        """What the hub says that a downloaded file's SHA-256 is. It says so only for large files, such as weights."""
        if (path := self.cached(ref, name)) is None:
            return None
        if (recorded := recorded_sha256(path)) or path.is_symlink() or self._mirrored(ref):
            return recorded
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        # A cache without links keeps no record, so ask about the commit that the copy's folder is named for.
        commit = path.parents[name.count("/")].name
        with suppress(HubError), self._online(ref, name):
            return _as_sha256(
                get_hf_file_metadata(hf_hub_url(ref.repo, name, revision=commit), token=_token(ref)).etag or ""
            )
        return None

    def fetch(
        self, ref: HubRef, names: Sequence[str], optional: Sequence[str] = (), progress: OnProgress = no_progress
    ) -> Path:
        """A folder that holds `names`, and those of `optional` that can be had.

        The network is not touched when all of them are already here.
        """
        _check_names(ref, *names, *optional)
        mirrored = self._mirrored(ref)
        folder = mirrored or self._snapshot(ref)
        usable = folder if folder and all((folder / name).is_file() for name in names) else None
        if usable and (mirrored or all((usable / name).is_file() for name in optional)):
            return usable
        try:
            return self._download(ref, names, optional, progress)
        except HubError:
            if usable:
                return usable
            raise

    def read_range(self, ref: HubRef, name: str, start: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes of a file from `start`, and the size of the whole file."""
        if path := self.cached(ref, name):
            with path.open("rb") as file:
                file.seek(start)
                return file.read(length), path.stat().st_size
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

        url = hf_hub_url(ref.repo, name, revision=ref.revision)
        headers = {
            **build_hf_headers(token=_token(ref)),
            "Range": f"bytes={start}-{start + length - 1}",
            "Accept-Encoding": "identity",
        }
        with (
            self._online(ref, name),
            get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=30) as response,
        ):
            if response.status_code == 416:  # the range starts past the end, as it does for an empty file
                return b"", int(response.headers.get("Content-Range", "/0").rpartition("/")[2])
            hf_raise_for_status(response)
            if response.status_code == 206:
                return response.read(), int(response.headers["Content-Range"].rpartition("/")[2])
            if int(response.headers.get("Content-Length", start + length + 1)) <= start + length:
                whole = response.read()
                return whole[start:], len(whole)
        raise HubError("The hub does not serve parts of {name}. Download the file and open that.", name=name)

    def _download(self, ref: HubRef, names: Sequence[str], optional: Sequence[str], progress: OnProgress) -> Path:
        folder = None
        # The optional files are the small ones. They come first, so that having the weights means having the rest.
        for name in dict.fromkeys((*optional, *names)):
            try:
                folder = self._download_file(ref, name, progress).parents[name.count("/")]
            except MissingFileError:
                if name in names:
                    raise
        if folder:
            return folder
        raise MissingFileError("{repo} has no file called {name}.", repo=ref.repo, name=", ".join(optional))

    def _download_file(self, ref: HubRef, name: str, progress: OnProgress) -> Path:
        stage = Message("Downloading {name} from {repo}", name=name, repo=ref.repo)

        def report(done: float, total: float) -> None:
            self._check_size(name, done)  # a server need not state the size beforehand
            progress(Progress(stage, done, total))

        with self._online(ref, name):
            from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

            # Asked first because the download itself retries a dead network for half a minute.
            url, token = hf_hub_url(ref.repo, name, revision=ref.revision), _token(ref)
            self._check_size(name, get_hf_file_metadata(url, token=token).size or 0)
            options: dict[str, Any] = {
                "revision": ref.revision,
                "cache_dir": self.cache,
                "tqdm_class": _progress_bar(report),
            }
            return Path(str(hf_hub_download(ref.repo, name, token=token, **options)))

    def _check_size(self, name: str, size: float) -> None:
        if self.max_file_bytes is not None and size > self.max_file_bytes:
            raise LimitError(
                "{name} is over this server's download limit of {limit}. Run the workbench on your own machine.",
                name=name,
                limit=format_bytes(self.max_file_bytes),
            )

    def _mirrored(self, ref: HubRef) -> Path | None:
        return self.mirror / ref.repo if self.mirror and (self.mirror / ref.repo).is_dir() else None

    def _snapshot(self, ref: HubRef) -> Path | None:
        return self.copy or next(iter(self.local_copies(ref)), None)

    @contextmanager
    def _online(self, ref: HubRef, name: str = "") -> Iterator[None]:
        from huggingface_hub.constants import is_offline_mode

        if self.offline or is_offline_mode():
            raise HubError(
                "{repo} is not on this machine, and hub look-ups are off. Fetch it once while online.", repo=ref.repo
            )
        try:
            yield
        except WorkbenchError:
            raise
        except Exception as error:  # the client's transport errors share no narrower base with its own
            raise _explain(error, ref, name) from error


def recorded_sha256(path: Path) -> str | None:
    """The SHA-256 that the hub gave when its client downloaded this file, into its cache or into a folder."""
    with suppress(OSError, ValueError):
        if path.is_symlink():  # the cache's links lead to files that are named by their hash
            targets = (path.readlink(), path.resolve())
            return next((_as_sha256(target.name) for target in targets if target.parent.name == "blobs"), None)
        for folder in path.parents:
            record = folder / ".cache/huggingface/download" / f"{path.relative_to(folder)}.metadata"
            if record.is_file():  # its lines are the commit, the hash and a time
                return next(filter(None, map(_as_sha256, record.read_text().split())), None)
    return None


def _as_sha256(tag: str) -> str | None:
    return tag if _SHA256.fullmatch(tag) else None


def _check_names(ref: HubRef, *names: str) -> None:
    """Each of these is joined to a folder of the cache, and must stay inside it."""
    for name in (ref.repo, ref.revision or "", *names):
        parts = name.split("/")
        if name.startswith("/") or ".." in parts or not name.isprintable() or max(len(p.encode()) for p in parts) > 200:
            raise WorkbenchError("That does not name a file on the hub. Check the address.")


def _files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _token(ref: HubRef) -> bool | None:
    """As huggingface_hub takes it: False is no token, and None is the operator's."""
    return False if ref.anonymous else None


def _explain(error: BaseException, ref: HubRef, name: str) -> HubError:
    from huggingface_hub import errors

    repo = ref.repo

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if ref.anonymous and isinstance(error, errors.RepositoryNotFoundError):  # which a gated one is a kind of
        return HubError("{repo} is not a public model on the hub, and this server opens no others.", repo=repo)
    if isinstance(error, errors.GatedRepoError):
        return HubError("{repo} is gated. Accept its terms on huggingface.co and set HF_TOKEN.", repo=repo)
    if isinstance(error, errors.RevisionNotFoundError):
        return HubError("{repo} has no such branch or commit. Check the address.", repo=repo)
    unknown_repo = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
    if name and status == 404 and not unknown_repo:  # mirrors answer a bare 404, without the hub's error code
        return MissingFileError("{repo} has no file called {name}.", repo=repo, name=name)
    if unknown_repo or status in (401, 404):
        return HubError(
            "The hub has no model called {repo}. Check the spelling, or set HF_TOKEN if it is private.", repo=repo
        )
    if status == 403:
        return HubError("The hub refused access to {repo}. Check HF_TOKEN and HF_ENDPOINT.", repo=repo)
    if status:
        return HubError("The hub answered {status} for {repo}. Try again later.", status=status, repo=repo)
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return HubError("Cannot store {repo} in the Hugging Face cache: {reason}.", repo=repo, reason=error.strerror)
    return HubError("Cannot reach the hub for {repo}. Check the network, or use a local file.", repo=repo)


def _progress_bar(report: Callable[[float, float], None]) -> Any:
    """A silent tqdm class, which is how the client reports the bytes received."""
    from tqdm import tqdm

    class Reporter(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)

        def update(self, n: float = 1) -> None:
            self.n += n
            report(self.n, self.total or 0)

    return Reporter
