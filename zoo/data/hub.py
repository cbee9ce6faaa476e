"""Files of hf:NAME on the Hugging Face Hub, or of a local folder in its format."""

from collections.abc import Callable
from pathlib import Path

from zoo.errors import Refusal
from zoo.options import expand

PREFIX = "hf:"

Files = Callable[[str], Path | None]  # a file's name -> where it is, if there is one


def files(source: str, needed: str) -> Files:
    """`needed` names the files that a user without a network would have to fetch."""
    if not source.startswith(PREFIX):
        return lambda name: path if (path := expand(source) / name).is_file() else None

    from huggingface_hub import errors, hf_hub_download

    def download(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(source.removeprefix(PREFIX), name))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # of the hub, of its HTTP client, or of the disk
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise Refusal(
                f"Cannot get {name} of {source}: {cause}\nCheck the name and the network. Or "
                f"download {needed}, and give the local path."
            ) from None

    return download
