"""What gives each format away. It is apart from the sources, which take long to import."""

from typing import Any, Literal

KALDI_RECORDINGS = "wav.scp"
NEMO_PATH = "audio_filepath"


def lhotse_kind(row: Any) -> Literal["cuts", "supervisions", "recordings"] | None:
    names = row.keys() if isinstance(row, dict) else set()
    if "id" in names and str(row.get("type")).endswith("Cut"):
        return "cuts"
    if names >= {"id", "recording_id", "start", "duration"}:
        return "supervisions"
    return "recordings" if names >= {"id", "sources", "sampling_rate"} else None
