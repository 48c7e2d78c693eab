"""What a file seems to be, for messages about the wrong kind of input."""

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89PNG": "a PNG image",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"<?xml": "an XML document",
}


def what_it_looks_like(head: bytes) -> str:
    """A clause such as ": it looks like a JPEG image", or nothing."""
    if head[257:262] == b"ustar":
        return ": it looks like a tar archive"
    for signature, kind in _SIGNATURES.items():
        if head[: len(signature)].lower() == signature.lower():
            return f": it looks like {kind}"
    return ""
