"""The process of `MetadataServer`. It runs in the Python that has ml-metadata, which may be as old as 3.8."""

import argparse
import gzip
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from ml_metadata.metadata_store import metadata_store
from ml_metadata.proto import metadata_store_pb2 as messages

DATABASE = Path("mlmd.db")
RUN = "system.PipelineRun"
STATUS = {status.value[0]: status for status in grpc.StatusCode}


def open_store(file):
    config = messages.ConnectionConfig()
    config.sqlite.filename_uri = str(file)
    return metadata_store.MetadataStore(config)


def load(dump):
    """Rows go in by SQL, since the store's API would give them new IDs. An older schema takes the columns it has."""
    draft = Path("draft.db")
    open_store(draft)
    with closing(sqlite3.connect(draft)) as sql, sql:
        for name, table in json.loads(gzip.decompress(dump.read_bytes())).items():
            known = {column[1] for column in sql.execute(f"PRAGMA table_info(`{name}`)")}
            if known and name != "MLMDEnv":
                kept = {place: column for place, column in enumerate(table["columns"]) if column in known}
                sql.execute(f"DELETE FROM `{name}`")
                sql.executemany(
                    f"INSERT INTO `{name}` ({', '.join(kept.values())}) VALUES ({', '.join('?' * len(kept))})",
                    ([row[place] for place in kept] for row in table["rows"]),
                )
    draft.rename(DATABASE)


def set_properties(record, given):
    for name, value in given.get("properties", {}).items():
        record.custom_properties.pop(name, None)
        if isinstance(value, dict):
            record.custom_properties[name].struct_value.SetInParent()
            record.custom_properties[name].struct_value.update(value)
        elif value is not None:
            field = {str: "string_value", int: "int_value", float: "double_value"}[type(value)]
            setattr(record.custom_properties[name], field, value)


def plain(value):
    field = value.WhichOneof("value")
    return MessageToDict(value.struct_value) if field == "struct_value" else field and getattr(value, field)


class Lab:
    """What tests ask beside ML Metadata's own service."""

    def __init__(self, store):
        self._store, self._types = store, {}

    def ready(self):
        return True

    def executions(self, run):
        found = self._store.get_executions_by_context(self._store.get_context_by_type_and_name(RUN, run).id)
        types = {each.id: each.name for each in self._store.get_execution_types()}
        return [
            {
                "id": each.id,
                "type": types[each.type_id],
                "state": messages.Execution.State.Name(each.last_known_state),
                "properties": {name: plain(value) for name, value in each.custom_properties.items()},
                **({"name": each.name} if each.name else {}),
            }
            for each in sorted(found, key=lambda each: each.id)
        ]

    def put(self, context, executions, artifacts, events):
        execution_ids = self._store.put_executions([self._execution(each) for each in executions]) if executions else []
        listed = len(artifacts)
        for place, execution in enumerate(executions):
            for key, outputs in execution.get("artifacts", {}).items():
                for output in outputs if isinstance(outputs, list) else [outputs]:
                    events.append({"execution": execution_ids[place], "key": key, "artifact": output})
                    if isinstance(output, dict):
                        artifacts.append(output)
        artifact_ids = self._store.put_artifacts([self._artifact(each) for each in artifacts]) if artifacts else []
        for place, artifact in enumerate(artifacts):
            artifact["id"] = artifact_ids[place]
        if events:
            self._store.put_events([self._event(each) for each in events])
        context_id = context and self._context(context)
        if context:
            self._store.put_attributions_and_associations(
                [messages.Attribution(context_id=context_id, artifact_id=each) for each in artifact_ids],
                [messages.Association(context_id=context_id, execution_id=each) for each in execution_ids],
            )
        return {"context": context_id, "executions": execution_ids, "artifacts": artifact_ids[:listed]}

    def _type(self, kind, name):
        if (kind, name) not in self._types:
            declared = getattr(messages, f"{kind.title()}Type")(name=name)
            self._types[kind, name] = getattr(self._store, f"put_{kind}_type")(declared)
        return self._types[kind, name]

    def _context(self, given):
        kind = given.get("type", RUN)
        type_id = self._type("context", kind)
        record = self._store.get_context_by_type_and_name(kind, given["name"])
        record = record or messages.Context(type_id=type_id, name=given["name"])
        set_properties(record, given)
        return self._store.put_contexts([record])[0]

    def _execution(self, given):
        if "id" in given:
            (record,) = self._store.get_executions_by_id([given["id"]])
        else:
            type_id = self._type("execution", given.get("type", "system.ContainerExecution"))
            record = messages.Execution(type_id=type_id, name=given.get("name"), last_known_state="COMPLETE")
        if "state" in given:
            record.last_known_state = messages.Execution.State.Value(given["state"])
        set_properties(record, given)
        return record

    def _artifact(self, given):
        if "id" in given:
            (record,) = self._store.get_artifacts_by_id([given["id"]])
        else:
            record = messages.Artifact(type_id=self._type("artifact", given.get("type", "system.Artifact")))
            record.state = messages.Artifact.LIVE
        if "uri" in given:
            record.uri = given["uri"]
        set_properties(record, given)
        return record

    def _event(self, given):
        artifact = given["artifact"]["id"] if isinstance(given["artifact"], dict) else given["artifact"]
        event = messages.Event(execution_id=given["execution"], artifact_id=artifact, type=given.get("type", "OUTPUT"))
        if "key" in given:
            event.path.steps.add(key=given["key"])
        return event


class Routes(grpc.GenericRpcHandler):
    def __init__(self, store):
        self._store, self._lab = store, Lab(store)

    def service(self, details):
        service, _, name = details.method[1:].partition("/")
        if service == "lab":
            return grpc.unary_unary_rpc_method_handler(partial(self._for_test, name))
        if service == "ml_metadata.MetadataStoreService" and hasattr(metadata_store.metadata_store_serialized, name):
            return grpc.unary_unary_rpc_method_handler(partial(self._for_client, name))
        return None

    def _for_test(self, name, request, _call):
        return json.dumps(getattr(self._lab, name)(**json.loads(request))).encode()

    def _for_client(self, name, request, call):
        with Path("calls").open("a") as calls:
            print(name, file=calls)
        native = getattr(metadata_store.metadata_store_serialized, name)
        answer, complaint, status = native(self._store._metadata_store, request)
        if status:
            call.abort(STATUS[status], complaint.decode(errors="replace"))
        return answer


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("address")
    parser.add_argument("--dump", type=Path)
    parser.add_argument("--tls", type=Path, nargs=2)
    args = parser.parse_args()
    if args.dump and not DATABASE.exists():
        load(args.dump)
    # One thread, since the store has one connection.
    options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(1), [Routes(open_store(DATABASE))], options=options)
    if args.tls:
        certificate, key = (file.read_bytes() for file in args.tls)
        server.add_secure_port(args.address, grpc.ssl_server_credentials([(key, certificate)]))
    else:
        server.add_insecure_port(args.address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
