"""tfdata schema"""

import json
from collections.abc import Iterator, Mapping
from itertools import count, repeat, takewhile

from tfdata.cli.source_flags import SourceFlags, takes_source_flags
from tfdata.cli.sources import Sources, open_input
from tfdata.cli.terminal import Json, show, show_json
from tfdata.core.fields import Field
from tfdata.core.schema import declared, field_to_json, lengths_name
from tfdata.pipeline.pipeline import plan_of
from tfdata.plan.foresight import auto_types
from tfdata.sinks.writing import types_when_written

_TENSORFLOW_TYPES = {"int64_list": "tf.int64", "float_list": "tf.float32", "bytes_list": "tf.string"}
_PARSERS = {
    "tensor": "tf.io.parse_tensor",
    "raw": "tf.io.decode_raw",
    "npy": "numpy.load",
    "json": "json.loads",
}


@takes_source_flags
def schema(sources: Sources, as_json: Json = False, *, flags: SourceFlags) -> None:
    """Show the types, also as a types map and as a tf.io feature spec. All of it is Python to paste."""
    source = open_input(sources, flags)
    plan = plan_of(source.pipeline(spool="-" in sources))
    found = auto_types(plan.source, ()) or {} if source.holds_examples else types_when_written(plan)
    types, classes = {name: declared(field) for name, field in found.items()}, dict(plan.source.classes)
    types_map, spec = list(_types_map(types)), list(_feature_spec(types))
    if as_json:
        described = {name: field_to_json(field) for name, field in types.items()}
        show_json(
            {
                "types": described,
                "classes": classes,
                "python": "\n".join(types_map),
                "tensorflow": "\n".join(spec),
            }
        )
        return
    rows = [
        ("feature", "type", ""),
        *((name, field.type.value, _details(field)) for name, field in types.items()),
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    for name, kind, details in rows:
        show(f"# {name:{widths[0]}}  {kind:{widths[1]}}  {details}".rstrip())
    if classes:
        show(f"# {len(classes):,} class names are stored, as Pipeline.classes")
    for line in ("", *types_map, "", *spec):
        show(line)


def _details(field: Field) -> str:
    details = {
        "a feature list": field.steps,
        f"shape {field.shape}": field.shape is not None,
        str(field.dtype): field.dtype is not None,
        f"as {field.encoding}": field.encoding,
        "optional": field.has_default,
    }
    return ", ".join(text for text, holds in details.items() if holds)


def _quoted(name: str) -> str:
    """A Python literal on one line, whatever the name holds."""
    return json.dumps(name, ensure_ascii=False) if name.isprintable() else ascii(name)


def _types_map(types: Mapping[str, Field]) -> Iterator[str]:
    lines = []
    for name, field in types.items():
        arguments = {
            f"shape={field.shape}": field.shape is not None,
            f'dtype="{field.dtype}"': field.dtype is not None,
            f'encoding="{field.encoding}"': field.encoding,
            "default=None": field.has_default,
            "steps=True": field.steps,
        }
        given = [f'"{field.type.value}"', *(text for text, holds in arguments.items() if holds)]
        lines.append(
            f"    {_quoted(name)}: {given[0] if len(given) == 1 else 'Field(' + ', '.join(given) + ')'},"
        )
    yield from ("from tfdata import Field", "", "types = {", *lines, "}")


def _feature_spec(types: Mapping[str, Field]) -> Iterator[str]:
    lengths = {
        name: list(takewhile(types.__contains__, map(lengths_name, repeat(name), count()))) for name in types
    }
    partitions = {each for names in lengths.values() for each in names}
    lines: dict[bool, list[str]] = {False: [], True: []}
    for name, field in types.items():
        if name not in partitions:
            remark = f"  # Then {_PARSERS[field.encoding]}." if field.encoding else ""
            lines[field.steps].append(f"    {_quoted(name)}: tf.io.{_feature(field, lengths[name])},{remark}")
    yield from ("import tensorflow as tf", "")
    if lines[True]:
        yield "# For tf.io.parse_sequence_example(records, context_features, sequence_features)."
        yield from ("context_features = {", *lines[False], "}", "sequence_features = {", *lines[True], "}")
    else:
        yield from ("# For tf.io.parse_example(records, features).", "features = {", *lines[False], "}")


def _feature(field: Field, lengths: list[str]) -> str:
    kind, one = _TENSORFLOW_TYPES[field.type.kind], field.step
    shape = one.shape if field.type.kind != "bytes_list" else None
    shape = shape or ((None,) if field.type.is_list else ())
    if None not in shape and field.steps:
        return f"FixedLenSequenceFeature({list(shape)}, {kind}{', allow_missing=True' * field.has_default})"
    if None not in shape and not field.has_default:
        return f"FixedLenFeature({list(shape)}, {kind})"
    if not shape:
        return f"VarLenFeature({kind})"
    cuts = [f"tf.io.RaggedFeature.RowLengths({_quoted(name)})" for name in lengths]
    if None not in shape[1:] and 0 not in shape[1:]:
        cuts += [f"tf.io.RaggedFeature.UniformRowLength({length})" for length in shape[1:]]
    return f"RaggedFeature({kind}, partitions=[{', '.join(cuts)}])" if cuts else f"RaggedFeature({kind})"
