"""A command line for each kind of source and layout, over a copy of testdata/ at some place."""

import shutil
import zipfile

COMMANDS = {
    "folder": "{0}/shapes --shuffle --shards 2",
    "imagenet": "{0}/shapes --layout imagenet --shard-size 6kB",
    "zipped folder": "{0}/shapes.zip --shuffle --shards 2",
    "manifest": "{0}/shapes.csv --file-column image=path --shard-size 6kB",
    "detection": "{0}/scenes/instances.json --images {0}/scenes/images --layout detection --shards 2",
    "librispeech": "{0}/whistling --shards 2",
    "splits": "{0}/shapes.tar --split train=0.7,val=0.3 --shuffle --shards 2",
    "tfds": "{0}/shapes --layout tfds --split train=0.5,val=0.5",
}


def copy_of(testdata, folder):
    shutil.copytree(testdata, folder)
    with zipfile.ZipFile(folder / "shapes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.glob("shapes/*/*")):
            archive.write(path, path.relative_to(folder))
    return folder


def arguments(kind, place):
    return ["convert", *(word.format(place) for word in COMMANDS[kind].split())]
