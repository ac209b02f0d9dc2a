"""One principal's calls to a server, over the Statement Execution API and plain REST."""

import base64
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import requests

UNITY = "/api/2.1/unity-catalog"
STATEMENTS = "/api/2.0/sql/statements"
TIMEOUT_SECONDS = 120


class StatementError(Exception):
    """A failed statement. Its text starts with the error's class in brackets."""


def local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


@dataclass(frozen=True)
class Client:
    url: str
    token: str
    catalog: str = "main"
    schema: str = "default"

    def request(self, method: str, path: str, body: Any = None) -> requests.Response:
        headers = {"Authorization": f"Bearer {self.token}"}
        return requests.request(method, self.url + path, json=body, headers=headers, timeout=TIMEOUT_SECONDS)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        response = self.request(method, path, body)
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.status_code} {response.text}", response=response)
        return response.json()

    def sql(self, statements: str) -> pa.Table:
        """Runs the statements in one session, and returns the whole result of the last."""
        session = {"catalog": self.catalog, "schema": self.schema}
        request = {"statement": statements, "format": "ARROW_STREAM", "wait_timeout": "50s", **session}
        response = self.call("POST", STATEMENTS, request)
        while response["status"]["state"] == "RUNNING":
            time.sleep(0.05)
            response = self.call("GET", f"{STATEMENTS}/{response['statement_id']}")
        if response["status"]["state"] != "SUCCEEDED":
            raise StatementError(response["status"]["error"]["message"])
        chunk, parts = response["result"], []
        while True:
            parts.append(pa.ipc.open_stream(base64.b64decode(chunk["attachment"])).read_all())
            if "next_chunk_internal_link" not in chunk:
                return pa.concat_tables(parts)
            chunk = self.call("GET", chunk["next_chunk_internal_link"])

    def one(self, statements: str) -> dict[str, Any]:
        rows: list[dict[str, Any]] = self.sql(statements).to_pylist()
        (row,) = rows
        return row

    def column(self, statements: str, name: str) -> list[Any]:
        return list(self.sql(statements)[name].to_pylist())

    def read(self, table: str) -> pa.Table:
        return self.sql(f"SELECT * FROM {table}")

    def register(self, table: str, location: Path) -> None:
        self.sql(f"CREATE TABLE {table} LOCATION '{location}'")

    def detail(self, table: str) -> dict[str, Any]:
        return self.one(f"DESCRIBE DETAIL {table}")

    def location(self, table: str) -> Path:
        return local_path(self.detail(table)["location"])

    def vacuum_now(self, table: str) -> None:
        self.sql(f"SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM {table} RETAIN 0 HOURS")

    def full_name(self, table: str) -> str:
        return f"{self.catalog}.{self.schema}.{table}"
