import pytest

from tests.datasets import CONTAINERS, packed, with_errors, write_files
from tfdata import LibriSpeechReader, UsageError

FILES = {
    "SPEAKERS.TXT": b"",
    "dev/19/198/19-198-0000.flac": b"a",
    "dev/19/198/19-198-0001.flac": b"b",
    "dev/19/198/19-198.trans.txt": b"\xef\xbb\xbf19-198-0001 SECOND  LINE \r\n\r\n19-198-0000 FIRST\r\n",
    "dev/26/495/26-495-0000.flac": b"c",
    "dev/26/495/26-495.trans.txt": b"26-495-0000 THIRD",
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_join_goes_by_id(container, tmp_path):
    assert list(LibriSpeechReader(packed(container, FILES, tmp_path))) == [
        {"__key__": "19-198-0000", "audio": b"a", "text": "FIRST", "speaker_id": 19, "chapter_id": 198},
        {
            "__key__": "19-198-0001",
            "audio": b"b",
            "text": "SECOND  LINE",
            "speaker_id": 19,
            "chapter_id": 198,
        },
        {"__key__": "26-495-0000", "audio": b"c", "text": "THIRD", "speaker_id": 26, "chapter_id": 495},
    ]


def test_whatever_lacks_its_partner_is_a_bad_record(here):
    files = {f"1/2/1-2-{n}.flac": b"x" for n in (0, 1, 3)} | {
        "1/2/1-2.trans.txt": "1-2-0 A\n1-2-2 B\n1-2-3 C\n1-2-3 D"
    }
    write_files("d", files)
    samples, errors = with_errors(lambda skip: LibriSpeechReader("d", on_error=skip))
    assert [sample["text"] for sample in samples] == ["A"]
    assert [(error.key, error.reason[10:46]) for error in errors] == [
        ("1-2-1", "1 audio files and 0 transcript lines"),
        ("1-2-2", "0 audio files and 1 transcript lines"),
        ("1-2-3", "1 audio files and 2 transcript lines"),
    ]
    with pytest.raises(UsageError, match="not LibriSpeech"):
        LibriSpeechReader(write_files("e", {"a.flac": b"x"}))
