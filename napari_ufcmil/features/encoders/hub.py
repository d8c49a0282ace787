"""Gets files from the Hugging Face hub. The local cache is tried before the network."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

from ...base.errors import EncoderError

# Its retry messages would bury the error that explains a failed download.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def fetch(
    repository: str,
    names: Sequence[str],
    revision: str | None = None,
    choose: Callable[[list[str]], str] | None = None,
) -> Path:
    """Return the local path of the first of `names` that the repository has.

    If it has none of them, `choose` picks a name from the list of all its files.
    """
    try:
        for name in names:
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        for name in names:
            try:
                return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
            except RemoteEntryNotFoundError:
                continue
        if choose:
            name = choose(huggingface_hub.list_repo_files(repository, revision=revision))
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
        cause = f"it holds no {' or '.join(names)}"
    except EncoderError:
        raise
    except GatedRepoError:
        cause = "it is gated"
    except Exception as error:  # the hub passes on its HTTP client's exceptions too
        cause = f"no connection, no access, or no such model: {type(error).__name__}"
    raise EncoderError(
        f"The encoder {repository} cannot be downloaded from huggingface.co ({cause}). Check the "
        "connection; for a gated model, accept its terms there and run `hf auth login`; or pass a "
        "copy of the weights with --encoder-weights, or in the viewer's Weights field. For "
        "training, another --encoder may do."
    )
