"""Databricks' Python SDK: statements, catalogs, schemas, tables and grants."""

import time
import uuid

import pytest
from databricks.sdk import WorkspaceClient
from databricks.sdk.errors import BadRequest, NotFound, PermissionDenied, Unauthenticated
from databricks.sdk.service.catalog import DataSourceFormat, PermissionsChange, Privilege, TableType
from databricks.sdk.service.sql import ColumnInfoTypeName, StatementParameterListItem, StatementState

from harness.client import Client


def connect(client):
    return WorkspaceClient(host=client.url, token=client.token, auth_type="pat")


@pytest.fixture
def workspace(admin):
    return connect(admin)


@pytest.fixture
def execute(admin, workspace):
    def execute(statement, **options):
        api = workspace.statement_execution
        response = api.execute_statement(statement, "any", catalog=admin.catalog, schema=admin.schema, **options)
        while response.status.state in (StatementState.PENDING, StatementState.RUNNING):
            time.sleep(0.05)
            response = api.get_statement(response.statement_id)
        return response

    return execute


def test_parameters_are_typed_values_and_never_sql(execute):
    execute("CREATE TABLE notes (id INT, note STRING, day DATE, price DECIMAL(5, 2))")
    text = "it's'); DROP TABLE notes; --"
    parameters = [
        StatementParameterListItem("id", "INT", "7"),
        StatementParameterListItem("note", value=text),
        StatementParameterListItem("day", "DATE", "2024-02-29"),
        StatementParameterListItem("price", "DECIMAL(5,2)"),
    ]
    inserted = execute("INSERT INTO notes VALUES (:id, :note, :day, :price)", parameters=parameters)
    assert inserted.status.state == StatementState.SUCCEEDED

    response = execute("SELECT * FROM notes WHERE id = :id", parameters=parameters[:1])
    assert response.result.data_array == [["7", text, "2024-02-29", None]]
    assert [(column.name, column.type_name) for column in response.manifest.schema.columns] == [
        ("id", ColumnInfoTypeName.INT),
        ("note", ColumnInfoTypeName.STRING),
        ("day", ColumnInfoTypeName.DATE),
        ("price", ColumnInfoTypeName.DECIMAL),
    ]


@pytest.mark.parametrize(
    ("statement", "error_class"),
    [("SELECT * FROM missing", "TABLE_OR_VIEW_NOT_FOUND"), ("SELEC 1", "PARSE_SYNTAX_ERROR")],
)
def test_a_failed_statement_reports_its_class(execute, statement, error_class):
    status = execute(statement).status
    assert status.state == StatementState.FAILED
    assert status.error.error_code.value == "BAD_REQUEST"
    assert status.error.message.startswith(f"[{error_class}] ")


def test_a_large_result_comes_in_chunks(workspace, execute):
    count = 250_000
    response = execute(f"SELECT value FROM range({count}) ORDER BY value", wait_timeout="0s")
    chunks = [response.result]
    while (index := chunks[-1].next_chunk_index) is not None:
        chunks.append(workspace.statement_execution.get_statement_result_chunk_n(response.statement_id, index))
    assert len(chunks) == response.manifest.total_chunk_count > 1
    assert response.manifest.total_row_count == count
    assert [int(value) for chunk in chunks for (value,) in chunk.data_array] == list(range(count))
    assert [int(chunk.data_array[0][0]) for chunk in chunks] == [chunk.row_offset for chunk in chunks]


def test_a_row_limit_truncates_the_result(execute):
    response = execute("SELECT value FROM range(10) ORDER BY value", row_limit=2)
    assert (response.result.data_array, response.manifest.truncated) == ([["0"], ["1"]], True)


def test_catalogs_and_schemas_are_created_changed_listed_and_deleted(workspace):
    name = f"c_{uuid.uuid4().hex}"
    workspace.catalogs.create(name, comment="first", properties={"team": "data"})
    workspace.catalogs.update(name, comment="second")
    catalog = workspace.catalogs.get(name)
    assert (catalog.comment, catalog.owner, catalog.properties) == ("second", "admin", {"team": "data"})
    assert {name, "main"} <= {catalog.name for catalog in workspace.catalogs.list(max_results=1)}
    with pytest.raises(BadRequest, match="CATALOG_ALREADY_EXISTS"):
        workspace.catalogs.create(name)

    for schema in ["raw", "scratch", "draft"]:
        workspace.schemas.create(schema, name)
    workspace.schemas.update(f"{name}.draft", new_name="core")
    workspace.schemas.delete(f"{name}.scratch")
    listed = {schema.name for schema in workspace.schemas.list(name, max_results=1)}
    assert listed - {"default"} == {"core", "raw"}

    with pytest.raises(BadRequest, match="CATALOG_NOT_EMPTY"):
        workspace.catalogs.delete(name)
    workspace.catalogs.delete(name, force=True)
    with pytest.raises(NotFound):
        workspace.catalogs.get(name)


def test_tables_are_listed_described_and_deleted(admin, workspace):
    admin.sql("CREATE TABLE orders (id BIGINT NOT NULL, tags ARRAY<STRING>) COMMENT 'Sales'")
    (table,) = workspace.tables.list(admin.catalog, admin.schema)
    assert (table.full_name, table.comment) == (admin.full_name("orders"), "Sales")
    assert (table.table_type, table.data_source_format) == (TableType.MANAGED, DataSourceFormat.DELTA)
    columns = [
        (column.name, column.type_text, column.nullable) for column in workspace.tables.get(table.full_name).columns
    ]
    assert columns == [("id", "bigint", False), ("tags", "array<string>", True)]
    workspace.tables.delete(table.full_name)
    assert admin.column("SHOW TABLES", "tableName") == []


def test_grants_open_and_close_a_table(server, admin, workspace):
    user, table = f"u_{uuid.uuid4().hex}", admin.full_name("orders")
    other = connect(server.new_user(user))
    admin.sql("CREATE TABLE orders (id BIGINT)")
    needed = {
        ("catalog", admin.catalog): Privilege.USE_CATALOG,
        ("schema", f"{admin.catalog}.{admin.schema}"): Privilege.USE_SCHEMA,
        ("table", table): Privilege.SELECT,
    }
    for securable, privilege in needed.items():
        workspace.grants.update(*securable, changes=[PermissionsChange(principal=user, add=[privilege])])
        (assignment,) = workspace.grants.get(*securable, principal=user).privilege_assignments
        assert (assignment.principal, assignment.privileges) == (user, [privilege])
    assert other.tables.get(table).full_name == table
    with pytest.raises(PermissionDenied):
        other.tables.delete(table)

    workspace.grants.update("table", table, changes=[PermissionsChange(principal=user, remove=[Privilege.SELECT])])
    assert not workspace.grants.get("table", table).privilege_assignments
    with pytest.raises(PermissionDenied):
        other.tables.get(table)


def test_an_unknown_token_is_refused(server):
    with pytest.raises(Unauthenticated):
        connect(Client(server.url, "not-a-token")).catalogs.get("main")
