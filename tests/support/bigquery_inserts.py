"""BigQuery's streaming inserts on loopback. It checks each row against its table's schema."""

import re
from collections import defaultdict

from tests.support.compute_server import JsonServer, google_error
from tests.support.schemas import check_row


class BigQueryServer(JsonServer):
    """`rejects(table, row)` picks rows to refuse, besides those that do not fit the schema."""

    VARIABLE = "BIGQUERY_EMULATOR_HOST"
    ROOT = ""

    def __init__(self, rejects=lambda table, row: False):
        super().__init__()
        self.tables = defaultdict(list)
        self.rejects = rejects
        self.busy = lambda table, row: None  # the reason for which a good row is not taken just now

    def answer(self, path, query, body):
        found = re.fullmatch(
            r"/bigquery/v2/projects/shop-ops/datasets/hostwatch/tables/(\w+)/insertAll", path
        )
        if not found:
            return google_error(404, "Not found: Dataset", "notFound")
        errors = []
        for index, row in enumerate(each["json"] for each in body["rows"]):
            if reason := self.busy(found[1], row):
                errors.append({"index": index, "errors": [{"reason": reason, "message": ""}]})
                continue
            try:
                check_row(found[1], row)
                assert not self.rejects(found[1], row), "value out of range"
                self.tables[found[1]].append(row)
            except AssertionError as error:
                errors.append({"index": index, "errors": [{"reason": "invalid", "message": str(error)}]})
        return 200, {"insertErrors": errors}
