"""`lakewarden sql`: finding the token, reading statements, output formats and errors."""

import csv
import io
import json
import re

import pyarrow as pa
import pytest

from harness.server import run_command

QUERY = """SELECT * FROM (VALUES (1, 'a,"b"'), (2, NULL)) AS t(id, note) ORDER BY id"""
ROWS = [{"id": 1, "note": 'a,"b"'}, {"id": 2, "note": None}]


@pytest.fixture
def sql(server):
    """Runs the command in the server's directory, where it finds the admin's token."""

    def sql(*arguments, directory=server.directory, **options):
        return run_command(directory, "sql", "--url", server.url, *arguments, **options)

    return sql


def output(result):
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def json_rows(result):
    return [json.loads(line) for line in output(result).splitlines()]


def error_class(result):
    assert result.returncode == 1
    return re.fullmatch(r"\[([A-Z_.]+)\] .+\n", result.stderr.decode(), re.DOTALL)[1]


def test_the_default_format_is_a_table(sql):
    lines = output(sql(QUERY)).decode().splitlines()
    cells = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("|")]
    assert cells == [["id", "note"], ["1", 'a,"b"'], ["2", "NULL"]]


def test_csv_has_a_header_and_quotes_its_fields(sql):
    text = output(sql("--format", "csv", QUERY)).decode()
    assert list(csv.reader(io.StringIO(text))) == [["id", "note"], ["1", 'a,"b"'], ["2", ""]]


def test_json_is_one_object_per_row(sql):
    assert json_rows(sql("--format", "json", QUERY)) == ROWS


def test_arrow_is_one_stream_of_the_last_result(sql):
    stream = io.BytesIO(output(sql("--format", "arrow", f"SELECT 'first'; {QUERY}")))
    assert pa.ipc.open_stream(stream).read_all().to_pylist() == ROWS
    assert stream.read() == b""


def test_a_result_of_several_chunks_is_printed_whole(sql):
    count = 250_000
    stream = output(sql("--format", "arrow", f"SELECT value FROM range({count}) ORDER BY value"))
    assert pa.ipc.open_stream(stream).read_all()["value"].to_pylist() == list(range(count))


def test_statements_come_from_a_file_or_standard_input(sql, tmp_path):
    script = f"-- A comment; with a semicolon.\nSELECT 'a;b' AS text;\n{QUERY};\n"
    (tmp_path / "script.sql").write_text(script)
    expected = [{"text": "a;b"}, *ROWS]
    assert json_rows(sql("--format", "json", "-f", str(tmp_path / "script.sql"))) == expected
    assert json_rows(sql("--format", "json", stdin=script)) == expected


def test_the_statements_of_one_call_share_a_session_and_calls_do_not(sql, admin):
    output(sql(f"USE {admin.schema}; CREATE TABLE only_here AS SELECT 1 AS id"))
    assert admin.one("SELECT * FROM only_here") == {"id": 1}
    assert error_class(sql("SELECT * FROM only_here")) == "TABLE_OR_VIEW_NOT_FOUND"

    vacuum = f"VACUUM {admin.full_name('only_here')} RETAIN 0 HOURS"
    output(sql(f"SET spark.databricks.delta.retentionDurationCheck.enabled = false; {vacuum}"))
    assert error_class(sql(vacuum)) == "DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT"


def test_an_error_goes_to_standard_error_and_stops_the_script(sql, admin):
    result = sql(f"USE {admin.schema}; CREATE TABLE earlier (id INT); SELEC 1; CREATE TABLE later (id INT)")
    assert (error_class(result), result.stdout) == ("PARSE_SYNTAX_ERROR", b"")
    assert admin.column("SHOW TABLES", "tableName") == ["earlier"]


def test_a_missing_file_is_an_error(sql, tmp_path):
    assert error_class(sql("-f", str(tmp_path / "missing.sql"))) == "IO_ERROR"


def test_away_from_the_data_directory_the_token_must_be_given(sql, server, tmp_path):
    assert error_class(sql(QUERY, directory=tmp_path)) == "UNAUTHENTICATED"
    assert json_rows(sql("--token", server.admin().token, "--format", "json", QUERY, directory=tmp_path)) == ROWS
    variables = {"LAKEWARDEN_DATA_DIR": str(server.data_directory)}
    assert json_rows(sql("--format", "json", QUERY, directory=tmp_path, variables=variables)) == ROWS


def test_a_given_token_is_used_instead_of_the_admins(sql):
    assert error_class(sql("--token", "not-a-token", QUERY)) == "UNAUTHENTICATED"


def test_variables_stand_in_for_flags(server, tmp_path):
    variables = {"LAKEWARDEN_URL": server.url, "LAKEWARDEN_TOKEN": server.admin().token, "LAKEWARDEN_FORMAT": "json"}
    assert json_rows(run_command(tmp_path, "sql", QUERY, variables=variables)) == ROWS
