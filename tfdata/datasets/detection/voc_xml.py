"""One image's annotation file in Pascal VOC."""

import math
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from tfdata.core.errors import TFDataError, listed, shown
from tfdata.core.notes import note
from tfdata.core.sample import Sample
from tfdata.datasets.detection.objects import ROTATED, around, object_entries, upright
from tfdata.formats.classes import class_name
from tfdata.formats.root import as_path

MAX_XML_BYTES = 16 << 20
_READ = {"name", "bndbox", "robndbox", "difficult", "type"}
_UNSET = ("", "0", "unspecified", "false")


def _parsed(data: bytes) -> Element:
    if len(data) > MAX_XML_BYTES:
        raise TFDataError("an XML file may have at most 16 MiB")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except DefusedXmlException as error:
        raise TFDataError(f"XML that declares entities is not read: {error}") from error
    except (ParseError, ValueError, LookupError) as error:
        raise TFDataError(f"not valid XML: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        advice = "; export the task from CVAT as COCO, VOC or YOLO" * (root.tag == "annotations")
        raise TFDataError(f"not Pascal VOC: it starts with <{root.tag}>, not <annotation>{advice}")
    return root


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, name: str) -> float:
    try:
        if math.isfinite(number := float(_text(element, name))):
            return number
    except ValueError:
        pass
    raise TFDataError(f"<{name}> in <{element.tag}> must be a number, not {shown(element.findtext(name))}")


def image_name(data: bytes) -> str:
    return as_path(_text(_parsed(data), "filename"))


def class_names(data: bytes) -> set[str]:
    return {class_name(_text(each, "name")) for each in _parsed(data).findall("object")} - {""}


def entries(labels: Mapping[str, int], with_difficult: bool, data: bytes | None, _: Sample) -> dict[str, Any]:
    root = _parsed(data or b"")
    objects = root.findall("object")
    if not objects and root.find(".//bndbox") is not None:
        raise TFDataError("not Pascal VOC: its boxes are not in an <object> of the <annotation>")
    names = [class_name(_text(each, "name")) for each in objects]
    if unknown := sorted(set(names) - labels.keys()):
        reason = f"the class list lacks {listed(unknown)}" if unknown[0] else "an <object> has no <name>"
        raise TFDataError(reason)
    found = _size(root) | object_entries(list(map(_box, objects)), [labels[name] for name in names])
    difficult = [_text(each, "difficult").lower() not in _UNSET for each in objects]
    if with_difficult:
        found["difficult"] = np.array(difficult, np.int64)
    else:
        note("objects' <difficult> left out, without difficult=True (--difficult)", sum(difficult))
    for each in objects:
        for tag in {part.tag for part in each if part.tag not in _READ and _says_something(part)}:
            note(f"objects' <{tag}> left out")
    return found


def _says_something(element: Element) -> bool:
    return len(element) > 0 or (element.text or "").strip().lower() not in _UNSET


def _size(root: Element) -> dict[str, int]:
    """Labelling tools write 0 or nothing for a size that they do not know."""
    size = root.find("size")
    if size is None:
        return {}
    sides = {name: int(_number(size, name)) for name in ("height", "width") if _text(size, name)}
    return {name: side for name, side in sides.items() if side}


def _box(thing: Element) -> list[float]:
    if (box := thing.find("bndbox")) is not None:
        xs, ys = (sorted(_number(box, axis + end) for end in ("min", "max")) for axis in "xy")
        # VOC counts pixels from 1, and a box includes its last one.
        found = around([(max(xs[0] - 1, min(xs[0], 0)), max(ys[0] - 1, min(ys[0], 0))), (xs[1], ys[1])])
        turns = (each for each in thing.findall("attributes/attribute") if _text(each, "name") == "rotation")
        degrees = next((_number(each, "value") for each in turns), 0)
    elif (box := thing.find("robndbox")) is not None:
        x, y, width, height, radians = (_number(box, name) for name in ("cx", "cy", "w", "h", "angle"))
        found, degrees = [x - width / 2, y - height / 2, width, height], math.degrees(radians)
    else:
        raise TFDataError(f"the object {shown(_text(thing, 'name'))} has no <bndbox>")
    note(ROTATED, degrees % 180 != 0)
    return upright(found, degrees)
