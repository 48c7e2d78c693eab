"""How each kind of store is given a file in parts, so that it appears only when it is complete."""

import errno
import posixpath
from glob import has_magic
from typing import Any

_MOST_PARTS = 10_000
_LARGEST_PART = 5 << 30
_EVEN_PARTS = 8_000
_PARTS_PER_DOUBLING = 200


class Upload:
    """For any fsspec file system: written under another name, and renamed."""

    parts_at_once = 1

    def __init__(self, filesystem: Any, path: str, temporary: str) -> None:
        self._filesystem = filesystem
        self._path = path
        self._temporary = temporary
        self._file: Any = None

    def part_bytes(self, number: int, usual: int, expected_total: int) -> int:
        """The size of a part, unless it is the last. They count from 1."""
        return usual

    def put_whole(self, data: bytes) -> None:
        """Instead of all the other steps, for a file of less than one part."""
        self.begin()
        self.send(1, data)
        self.complete()

    def begin(self) -> None:
        self._filesystem.makedirs(posixpath.dirname(self._temporary), exist_ok=True)
        self._file = self._filesystem.open(self._temporary, "wb")

    def send(self, number: int, data: bytes) -> None:
        self._file.write(data)

    def complete(self) -> None:
        self._file.close()
        rename(self._filesystem, self._temporary, self._path)

    def abort(self) -> None:
        if self._file is not None:
            self._file.close()
            self._filesystem.rm_file(self._temporary)


def rename(filesystem: Any, path: str, new_path: str, by_copying: bool = False) -> None:
    # `mv` would take glob characters in the names for a pattern.
    if by_copying or has_magic(path + new_path):
        filesystem.cp_file(path, new_path)
        filesystem.rm_file(path)
    else:
        filesystem.mv(path, new_path)


class ObjectUpload(Upload):
    """An object store shows nothing of an upload until it is committed."""

    def put_whole(self, data: bytes) -> None:
        self._filesystem.pipe_file(self._path, data)

    def begin(self) -> None:
        self._file = self._filesystem.open(self._path, "wb", autocommit=False)

    def complete(self) -> None:
        self._file.close()
        self._file.commit()

    def abort(self) -> None:
        if self._file is not None:
            self._file.closed = True  # Or the garbage collector would send what it still holds.
            self._file.discard()


class S3Upload(ObjectUpload):
    """s3fs's own files send one part at a time, which would hold a whole machine to one connection."""

    parts_at_once = 4
    _request: dict[str, Any] | None = None

    def part_bytes(self, number: int, usual: int, expected_total: int) -> int:
        """Even, as Cloudflare R2 demands, with room for twice what is expected.

        S3 takes 10,000 parts, so those of a file that outgrows that room have to grow too.
        """
        even = max(-(-2 * expected_total // (_EVEN_PARTS * usual)), 1) * usual
        doublings = max(-(-(number - _EVEN_PARTS) // _PARTS_PER_DOUBLING), 0)
        return min(even << doublings, _LARGEST_PART)

    def begin(self) -> None:
        bucket, key, _ = self._filesystem.split_path(self._path)
        request = {"Bucket": bucket, "Key": key, **self._filesystem.req_kw}
        begun = self._filesystem.call_s3("create_multipart_upload", **request)
        self._request = request | {"UploadId": begun["UploadId"]}
        self._parts: dict[int, dict[str, Any]] = {}

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._filesystem.call_s3(method, **(self._request or {}), **arguments)

    def send(self, number: int, data: bytes) -> None:
        if number > _MOST_PARTS:
            raise OSError(errno.EFBIG, f"the file needs over {_MOST_PARTS:,} parts; write it as shards")
        answer = self._call("upload_part", PartNumber=number, Body=data)
        proofs = {name: answer[name] for name in ("ETag", "ChecksumSHA256") if name in answer}
        self._parts[number] = {"PartNumber": number, **proofs}

    def complete(self) -> None:
        parts = [self._parts[number] for number in sorted(self._parts)]
        self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})

    def abort(self) -> None:
        if self._request is not None:
            self._call("abort_multipart_upload")
