"""BigQuery's query call on loopback. It reads the SQL as BigQuery's dialect and runs it in DuckDB."""

import json
from datetime import UTC, datetime, timedelta

import duckdb
import sqlglot
from werkzeug import Response

from pipeline.tables.schema import TABLES, columns, table_file

PROJECT, DATASET = "shop-ops", "hostwatch"
_PARAMETERS = {"STRING": str, "INT64": int, "BOOL": json.loads, "TIMESTAMP": datetime.fromisoformat}
_DUCKDB_TYPES = {"FLOAT": "DOUBLE", "INTEGER": "BIGINT", "TIMESTAMP": "TIMESTAMPTZ"}
_BIGQUERY_TYPES = {"VARCHAR": "STRING", "DOUBLE": "FLOAT", "BOOLEAN": "BOOLEAN", "TIMESTAMP": "TIMESTAMP"}


def serve_queries(httpserver, folder, *, upgraded=True):
    """Serves the rows of an output folder. Returns the list to which each query's request is added.

    Unless `upgraded`, each table has only the columns that its first row has.
    """
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute(f"""ATTACH ':memory:' AS "{PROJECT}"; USE "{PROJECT}"; CREATE SCHEMA {DATASET}""")
    for table in TABLES:
        fields, file = columns(table), table_file(folder, table)
        if not (upgraded or file.exists()):
            path = f"/bigquery/v2/projects/{PROJECT}/datasets/{DATASET}/tables/{table}"
            httpserver.expect_request(path).respond_with_json({"error": {"message": "Not found"}}, 404)
            continue
        if not upgraded and (lines := file.read_text().splitlines()):
            fields = [field for field in fields if field["name"] in json.loads(lines[0])]
        database.execute(f"CREATE TABLE {DATASET}.{table} ({_declare(fields)})")
        if file.exists():
            types = {field["name"]: _type(field) for field in fields}
            database.execute(
                f"INSERT INTO {DATASET}.{table} FROM read_json(?, columns = ?)", [str(file), types]
            )
        reference = {"projectId": PROJECT, "datasetId": DATASET, "tableId": table}
        httpserver.expect_request(
            f"/bigquery/v2/projects/{PROJECT}/datasets/{DATASET}/tables/{table}"
        ).respond_with_json({"tableReference": reference, "schema": {"fields": fields}})
    received = []

    def answer(request):
        body = request.json
        received.append(body)
        values = {
            each["name"]: _PARAMETERS[each["parameterType"]["type"]](each["parameterValue"]["value"])
            for each in body.get("queryParameters", [])
        }
        [sql] = sqlglot.transpile(body["query"], "bigquery", "duckdb")
        result = database.execute(sql, values)
        fields = [_field(name, str(kind)) for name, kind, *_ in result.description]
        rows = [{"f": [_cell(value) for value in row]} for row in result.fetchall()]
        reply = {"jobComplete": True, "schema": {"fields": fields}, "rows": rows, "totalRows": str(len(rows))}
        return Response(json.dumps(reply), content_type="application/json")

    httpserver.expect_request(f"/bigquery/v2/projects/{PROJECT}/queries", "POST").respond_with_handler(answer)
    return received


def _declare(fields):
    return ", ".join(f'"{field["name"]}" {_type(field)}' for field in fields)


def _type(field):
    kind = field["type"]
    kind = f"STRUCT({_declare(field['fields'])})" if kind == "RECORD" else _DUCKDB_TYPES.get(kind, kind)
    return kind + "[]" * (field["mode"] == "REPEATED")


def _field(name, kind):
    if kind.endswith("[]"):
        return next(field for table in TABLES for field in columns(table) if field["name"] == name)
    return {"name": name, "type": "INTEGER" if "INT" in kind else _BIGQUERY_TYPES[kind.split()[0]]}


def _cell(value):
    match value:
        case None:
            return {"v": None}
        case list():
            return {"v": [_cell(item) for item in value]}
        case dict():
            return {"v": {"f": [_cell(item) for item in value.values()]}}
        case datetime():
            return {"v": str((value - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1))}
        case bool():
            return {"v": json.dumps(value)}
    return {"v": str(value)}
