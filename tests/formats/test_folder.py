import os
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import CONTAINERS, packed, with_errors, write_files, zip_bytes
from tests.helpers import Pipe, tar_bytes, write
from tests.oracles import in_new_process
from tfdata import FolderReader, Pipeline, StorageError, TFDataError, TFDataWarning, UsageError, ZipReader

FILES = {
    "dog/b.JPEG": b"b",
    "dog/a.png": b"a",
    "cat/deep/er.webp": b"er",
    "cat/z z.jpg": b"z",
    "cat-big/é.bmp": b"e",
    "cat/empty.jpg": b"",
    "cat/notes.txt": b"n",
    "cat/.DS_Store": b"x",
    "cat/._z z.jpg": b"x",
    "__MACOSX/cat/z.jpg": b"x",
    ".cache/old.jpg": b"x",
}


def brief(samples):
    return [(sample["__key__"], sample["label"]) for sample in samples]


@pytest.mark.parametrize("container", CONTAINERS)
def test_class_folders_give_the_same_samples_in_any_container(container, tmp_path):
    reader = FolderReader(packed(container, FILES, tmp_path))
    assert list(reader) == [
        {"__key__": "cat/deep/er", "image": b"er", "label": 0},
        {"__key__": "cat/z z", "image": b"z", "label": 0},
        {"__key__": "cat-big/é", "image": b"e", "label": 1},
        {"__key__": "dog/a", "image": b"a", "label": 2},
        {"__key__": "dog/b", "image": b"b", "label": 2},
    ]
    assert reader.classes == {0: "cat", 1: "cat-big", 2: "dog"}
    assert reader.notes == {
        "hidden files left out": 4,
        "empty files left out": 1,
        "files that are not image files left out": 1,
    }


@pytest.mark.parametrize("container", ["folder", "zip"])
@pytest.mark.parametrize("loose", [["a.jpg"], ["z.jpg"], ["a.jpg", "z.jpg"]])
def test_a_loose_file_does_not_make_the_wrapping_folder_a_class(container, loose, tmp_path):
    path = packed(container, dict.fromkeys(["b/1.jpg", "c/1.jpg", *loose], b"1"), tmp_path)
    samples, errors = with_errors(lambda skip: FolderReader(path, on_error=skip))
    assert brief(samples) == [("b/1", 0), ("c/1", 1)] and len(errors) == len(loose)


def test_order_and_labels_are_those_of_dali(here):
    pytest.importorskip("nvidia.dali")
    names = [
        f"{folder}/{name}" for folder in ("b", "B", "a_1", "a-1", "10", "9") for name in ("x.JPG", "X.png")
    ]
    write_files("d", {name: name for name in names})
    code = """
    from nvidia.dali import fn, pipeline_def
    reading = pipeline_def(lambda: tuple(fn.readers.file(file_root=arguments[0])))
    files, labels = reading(batch_size=12, num_threads=1, device_id=None).run()
    result = [(files.at(n).tobytes(), labels.at(n).item()) for n in range(12)]
    """
    assert [(s["image"], s["label"]) for s in FolderReader("d")] == in_new_process(code, here / "d")


def test_an_archive_may_come_through_a_pipe():
    data = tar_bytes([("b/1.wav", b"1"), ("a/2.flac", b"2")], mode="w:gz")
    assert [(s["audio"], s["label"]) for s in FolderReader(Pipe(data))] == [(b"2", 0), (b"1", 1)]


def test_a_tar_of_tars_has_a_class_for_each(here):
    inner = {
        name: tar_bytes([(f"{name}_{n}.JPEG", name.encode() * n) for n in (2, 1)]) for name in ("n2", "n1")
    }
    write("all.tar", tar_bytes([(f"{name}.tar", data) for name, data in inner.items()]))
    assert [tuple(sample.values()) for sample in FolderReader("all.tar")] == [
        ("n1/n1_1", b"n1", 0),
        ("n1/n1_2", b"n1n1", 0),
        ("n2/n2_1", b"n2", 1),
        ("n2/n2_2", b"n2n2", 1),
    ]
    write("cut.tar", tar_bytes([("n1.tar", inner["n1"][:513]), ("n2.tar", inner["n2"])]))
    with pytest.raises(TFDataError, match=r"cut\.tar/n1\.tar.*cut short"):
        FolderReader("cut.tar")


def test_an_empty_class_keeps_its_label(here):
    write_files("d", {"a/1.jpg": b"1", "c/1.jpg": b"1"})
    os.mkdir("d/b")
    assert brief(FolderReader("d")) == [("a/1", 0), ("c/1", 2)]


def test_a_class_list_makes_two_folders_agree(here):
    write_files("val", {"b/1.jpg": b"1", "c/1.jpg": b"1"})
    write("classes.txt", b"\xef\xbb\xbfc\r\n\r\na \r\nb\r\n")
    assert brief(FolderReader("val", classes="classes.txt")) == [("b/1", 2), ("c/1", 0)]
    with pytest.raises(UsageError, match="the class list lacks 'c'"):
        FolderReader("val", classes=["a", "b"])
    with pytest.raises(UsageError, match="'b' more than once"):
        FolderReader("val", classes=["b", "c", "b"])


def test_a_flat_folder_has_label_0_or_takes_a_list(here):
    write_files("d", {"3.jpg": b"3", "2.jpg": b"", "1.jpg": b"1"})
    assert brief(FolderReader("d")) == [("1", 0), ("3", 0)]
    # The empty file has a line too, so leaving it out must not shift the others.
    assert brief(FolderReader("d", labels=["z", "y", "x"])) == [("1", 2), ("3", 0)]
    assert brief(FolderReader("d", labels=["z", "y", "x"], classes=list("wzyx"))) == [("1", 1), ("3", 3)]
    with pytest.raises(UsageError, match="2 labels for 3 image files"):
        FolderReader("d", labels=["x", "y"])
    with pytest.raises(UsageError, match="no class folders"):
        FolderReader("d", classes=["x"])


def test_doubtful_folders_are_pointed_out(here):
    write_files("mixed", {"a/1.jpg": b"1", "a/1.wav": b"2"})
    with pytest.raises(UsageError, match="1 image and 1 audio files"):
        FolderReader("mixed")
    assert [sample["audio"] for sample in FolderReader("mixed", media="audio")] == [b"2"]
    with pytest.raises(UsageError, match=r"no image or audio files here, only others such as 'a\.txt'"):
        FolderReader(write_files("text", {"a.txt": b"1"}))
    with pytest.warns(TFDataWarning, match="look like splits"):
        FolderReader(write_files("all", {"train/a/1.jpg": b"1", "val/a/1.jpg": b"1"}))
    with pytest.raises(StorageError, match="no such file"):
        FolderReader("absent")


def test_bad_files_are_bad_records(here):
    write_files("d", {"a/1.jpg": b"1", "a/gone.jpg": b"1", "loose.jpg": b"1"})
    os.symlink("nowhere", "d/a/broken.jpg")
    os.symlink("1.jpg", "d/a/link.jpg")
    pipeline = Pipeline.from_folder("d")
    os.remove("d/a/gone.jpg")
    samples, errors = with_errors(lambda skip: pipeline.run(on_error=skip))
    assert brief(samples) == [("a/1", 0), ("a/link", 0)]
    assert [(error.file, error.key) for error in errors] == [
        ("d", "a/broken"),
        ("d", "a/gone"),
        ("d", "loose"),
    ]
    os.symlink("..", "d/a/up")
    with pytest.raises(StorageError, match="leads back"):
        FolderReader("d")


def test_links_in_a_tar_stay_within_it(here):
    def link(name, target, kind):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, target
        return member

    write("secret.jpg", b"host")
    links = [
        link("b/hard.jpg", "a/1.jpg", tarfile.LNKTYPE),
        link("b/soft.jpg", "hard.jpg", tarfile.SYMTYPE),
        link("b/out.jpg", str(here / "secret.jpg"), tarfile.SYMTYPE),
    ]
    write("d.tar", tar_bytes([("a/1.jpg", b"1"), ("a/2.jpg", b"2"), ("a/2.jpg", b"3"), *links]))
    samples, errors = with_errors(lambda skip: FolderReader("d.tar", on_error=skip))
    assert [sample["image"] for sample in samples] == [b"1"] * 3
    assert "twice" in errors[0].reason and "no file in this archive" in errors[1].reason


def test_an_archive_that_is_cut_short_is_refused(here):
    members = [(f"a/{n}.jpg", os.urandom(3000)) for n in range(9)]
    for data in (tar_bytes(members), tar_bytes(members, mode="w:gz"), zip_bytes(dict(members))):
        with pytest.raises(TFDataError, match=r"cut\b.*cut short"):
            FolderReader(write("cut", data[:15_000]))


def test_a_zip_groups_its_members_as_a_tar_does(here):
    files = {
        "b.cls": b"1",
        "v1.0\\a.left.PNG": b"l",
        "b.jpg": b"j",
        "README": b"",
        "d/": b"",
        "c.a": b"",
        "c.A": b"",
    }
    write("s.zip", zip_bytes(files))
    samples, errors = with_errors(lambda skip: ZipReader("s.zip", on_error=skip))
    assert samples == [{"__key__": "b", "cls": b"1", "jpg": b"j"}, {"__key__": "v1.0/a", "left.png": b"l"}]
    assert [(error.key, error.field) for error in errors] == [("c", "a")]
    assert Pipeline.from_zip("s.zip", split="last")[2] == {"__key__": "v1.0/a.left", "png": b"l"}


@given(
    st.dictionaries(st.text("abé中 ", min_size=1, max_size=4), st.binary(max_size=300), max_size=6),
    st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]),
    st.booleans(),
)
def test_zips_read_as_zipfile_wrote_them(files, method, wide):
    with pytest.MonkeyPatch.context() as patch:
        if wide:
            patch.setattr(zipfile, "ZIP64_LIMIT", -1)
        data = zip_bytes({f"{key}.bin": value for key, value in files.items()}, method)
    assert {sample["__key__"]: sample["bin"] for sample in ZipReader(Pipe(data))} == files


def test_no_flipped_byte_in_a_zip_gives_wrong_data(here):
    files = {"a.bin": b"first " * 9, "b.bin": b"second"}
    whole, refused = zip_bytes(files), 0
    for position in range(len(whole)):
        write("z.zip", whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            reader = ZipReader("z.zip")
            found = [value for sample in reader for value in list(sample.values())[1:]]
        except TFDataError as error:
            assert error.file == "z.zip" and "Error:" not in error.reason
            refused += 1
        else:
            # A damaged name may lose its extension, and is then counted.
            assert set(found) <= set(files.values()) and len(found) + reader.notes.total() == 2, position
    assert refused > len(whole) / 3


def test_a_zip_member_that_cannot_be_read_says_why(here):
    with pytest.raises(TFDataError, match="method 14"):
        list(ZipReader(write("z.zip", zip_bytes({"a.bin": b"1"}, zipfile.ZIP_LZMA))))


def test_accents_from_a_mac_give_the_same_labels(here):
    archive = write("mac.zip", zip_bytes({"e\u0301meu/1.jpg": b"1", "fox/2.jpg": b"2"}))
    for classes in (None, ["fox", "\xe9meu"]):
        reader = FolderReader(archive, classes=classes)
        assert reader.classes == {0: "fox", 1: "\xe9meu"} and [sample["label"] for sample in reader] == [1, 0]


def test_an_archive_of_one_class_with_folders_of_its_own(here):
    archive = write("val.zip", zip_bytes({"val/dog/images/1.jpg": b"1"}))
    assert brief(FolderReader(archive, classes=["cat", "dog"])) == [("dog/images/1", 1)]


def test_an_output_among_the_classes_is_no_class(here):
    write_files("d", {"cat/1.jpg": b"1", "zebra/2.jpg": b"2"})
    Pipeline.from_folder("d").write_tfrecord("d/out/train")
    assert FolderReader("d").classes == {0: "cat", 1: "zebra"}


def test_labels_that_would_go_to_other_files_or_numbers(here):
    write_files("d", {"img2.jpg": b"2", "img10.jpg": b"10"})
    with pytest.raises(UsageError, match=r"the labels name files.*manifest"):
        FolderReader("d", labels=["img2.jpg cat", "img10.jpg dog"])
    with pytest.warns(TFDataWarning, match=r"'img10\.jpg' before 'img2\.jpg'"):
        FolderReader("d", labels=["cat", "dog"])
    with pytest.warns(TFDataWarning, match=r"sort as text \('10', '2'\)"):
        FolderReader(write_files("n", {"2/a.jpg": b"2", "10/a.jpg": b"10"}))


@pytest.mark.parametrize("source", [Pipeline.from_folder, Pipeline.from_zip])
def test_an_archive_that_has_changed_is_refused(source, here):
    pipeline = source(write("d.tar", tar_bytes([("a/1.jpg", b"1")])))
    write("d.tar", tar_bytes([("a/0.jpg", bytes(20_000)), ("a/1.jpg", b"1")]))
    with pytest.raises(StorageError, match="has changed"):
        list(pipeline)
