"""The messages of ML Metadata's API that caulk reads, with only the fields that it needs.

A map travels as a list of pairs and an enum as a number, so neither needs declaring as such.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2

SERVICE = "ml_metadata.MetadataStoreService"
_STRUCT = ".google.protobuf.Struct"
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"int": _Field.TYPE_INT64, "float": _Field.TYPE_DOUBLE, "str": _Field.TYPE_STRING, "bool": _Field.TYPE_BOOL}

#: For each field its number and type. A type in brackets is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Value": {"int": (1, "int"), "float": (2, "float"), "str": (3, "str"), "struct": (4, _STRUCT), "bool": (6, "bool")},
    "Property": {"key": (1, "str"), "value": (2, "Value")},
    "Context": {"id": (1, "int"), "name": (3, "str"), "properties": (5, "[Property]")},
    "Execution": {
        "id": (1, "int"),
        "state": (3, "int"),
        "properties": (5, "[Property]"),
        "name": (6, "str"),
        "updated": (9, "int"),
    },
    "Artifact": {"id": (1, "int"), "type_id": (2, "int"), "uri": (3, "str"), "properties": (5, "[Property]")},
    "ArtifactType": {"id": (1, "int"), "name": (2, "str")},
    "Step": {"key": (2, "str")},
    "Path": {"steps": (1, "[Step]")},
    "Event": {"artifact_id": (1, "int"), "execution_id": (2, "int"), "path": (3, "Path"), "type": (4, "int")},
    "Order": {"field": (1, "int"), "ascending": (2, "bool")},
    "Paging": {"size": (1, "int"), "order": (2, "Order"), "token": (3, "str")},
    "ByName": {"type": (1, "str"), "name": (2, "str")},
    "ById": {"id": (1, "int"), "paging": (2, "Paging")},
    "ByIds": {"ids": (1, "[int]")},
    "OneContext": {"context": (1, "Context")},
    "Contexts": {"items": (1, "[Context]")},
    "Executions": {"items": (1, "[Execution]"), "token": (2, "str")},
    "Events": {"items": (1, "[Event]")},
    "Artifacts": {"items": (1, "[Artifact]")},
    "ArtifactTypes": {"items": (1, "[ArtifactType]")},
}
#: Each takes the first message and answers with the second. None of them writes.
_METHODS = {
    "GetContextByTypeAndName": ("ByName", "OneContext"),
    "GetParentContextsByContext": ("ById", "Contexts"),
    "GetExecutionsByContext": ("ById", "Executions"),
    "GetExecutionsByID": ("ByIds", "Executions"),
    "GetEventsByExecutionIDs": ("ByIds", "Events"),
    "GetArtifactsByID": ("ByIds", "Artifacts"),
    "GetArtifactTypesByID": ("ByIds", "ArtifactTypes"),
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="caulk.proto", dependency=[struct_pb2.DESCRIPTOR.name])
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, (number, written) in fields.items():
            kind, label = written.strip("[]"), _Field.LABEL_REPEATED if "[" in written else _Field.LABEL_OPTIONAL
            typed: dict[str, Any] = {"type": _SCALARS[kind]} if kind in _SCALARS else {"type_name": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _classes()
METHODS = {method: (_CLASSES[request], _CLASSES[answer]) for method, (request, answer) in _METHODS.items()}
