"""TensorFlow's Example and tensor messages, built in a private descriptor pool.

`tensorflow` and `tfrecord` both register these names in the default pool, and the second to try crashes.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _describe() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tensorflow", syntax="proto3")

    def add(message: Any, name: str, number: int, kind: int | str, repeated: bool = False) -> Any:
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        if isinstance(kind, str):
            details = {"type": _Field.TYPE_MESSAGE, "type_name": f".tensorflow.{kind}"}
            return message.field.add(name=name, number=number, label=label, **details)
        return message.field.add(name=name, number=number, label=label, type=kind)

    def add_map(message_name: str, name: str, value: str) -> None:
        message = file.message_type.add(name=message_name)
        entry = message.nested_type.add(name=f"{value}Entry")
        entry.options.map_entry = True
        add(entry, "key", 1, _Field.TYPE_STRING)
        add(entry, "value", 2, value)
        add(message, name, 1, f"{message_name}.{value}Entry", repeated=True)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    lists = {"Bytes": _Field.TYPE_BYTES, "Float": _Field.TYPE_FLOAT, "Int64": _Field.TYPE_INT64}
    for number, (name, element) in enumerate(lists.items(), start=1):
        add(file.message_type.add(name=f"{name}List"), "value", 1, element, repeated=True)
        add(feature, f"{name.lower()}_list", number, f"{name}List").oneof_index = 0
    add_map("Features", "feature", "Feature")
    add(file.message_type.add(name="FeatureList"), "feature", 1, "Feature", repeated=True)
    add_map("FeatureLists", "feature_list", "FeatureList")
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", 1, "Features")
    add(sequence, "feature_lists", 2, "FeatureLists")
    # Of TensorProto, only what `tf.io.serialize_tensor` writes.
    add(file.message_type.add(name="Dim"), "size", 1, _Field.TYPE_INT64)
    add(file.message_type.add(name="TensorShapeProto"), "dim", 2, "Dim", repeated=True)
    tensor = file.message_type.add(name="TensorProto")
    add(tensor, "dtype", 1, _Field.TYPE_INT32)
    add(tensor, "tensor_shape", 2, "TensorShapeProto")
    add(tensor, "tensor_content", 4, _Field.TYPE_BYTES)
    add(tensor, "string_val", 8, _Field.TYPE_BYTES, repeated=True)
    return file


_pool = descriptor_pool.DescriptorPool()
_pool.AddSerializedFile(_describe().SerializeToString())


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


Feature = _message_class("Feature")
# On the wire an Example is a SequenceExample with no feature lists. Parsing both as the latter is how
# feature lists get noticed instead of dropped.
SequenceExample = _message_class("SequenceExample")
TensorProto = _message_class("TensorProto")
