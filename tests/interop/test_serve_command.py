"""`lakewarden serve`: its data directory, settings and first start."""

import stat

from harness.client import UNITY, Client
from harness.rows import checksum
from harness.server import Server, run_command


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_first_start_makes_a_private_directory_an_admin_and_a_schema(tmp_path):
    with Server(tmp_path) as server:
        assert list(tmp_path.iterdir()) == [tmp_path / "lakewarden-data"]
        assert mode(tmp_path / "lakewarden-data") == 0o700
        assert mode(tmp_path / "lakewarden-data/admin.token") == 0o600
        admin = server.admin()
        assert admin.column("SHOW USERS", "name") == ["admin"]
        assert admin.column("SHOW CATALOGS", "catalog") == ["main"]
        assert admin.column("SHOW SCHEMAS IN main", "databaseName") == ["default"]
        admin.sql("CREATE TABLE t AS SELECT 1 AS id")
        assert admin.location("t").is_relative_to(server.data_directory)
        assert Client(server.url, "").request("GET", f"{UNITY}/catalogs").status_code == 401


def test_a_stop_is_clean_and_a_restart_keeps_the_token_and_the_tables(tmp_path):
    with Server(tmp_path) as server:
        token = server.admin().token
        server.admin().sql("CREATE TABLE t AS SELECT 1 AS id")
        assert server.stop() == 0
        server.start()
        assert server.admin().token == token
        assert server.admin().one("SELECT * FROM t") == {"id": 1}


def test_variables_stand_in_for_flags_and_give_the_admin_token(tmp_path):
    token = "a-token-that-the-operator-chose-0123456789"
    variables = {
        "LAKEWARDEN_DATA_DIR": str(tmp_path / "state"),
        "LAKEWARDEN_STORAGE_ROOT": (tmp_path / "tables").as_uri(),
        "LAKEWARDEN_MEMORY_LIMIT": "256MiB",
        "LAKEWARDEN_DEMO": "true",
        "LAKEWARDEN_ADMIN_TOKEN": token,
    }
    with Server(tmp_path, variables=variables) as server:
        assert Client(server.url, token).location("demo.orders").is_relative_to(tmp_path / "tables")
    assert {path.name for path in tmp_path.iterdir()} == {"state", "tables"}
    assert not (tmp_path / "state/admin.token").exists()


def test_a_flag_beats_its_variable(tmp_path):
    with Server(tmp_path, "--data-dir", "by-flag", variables={"LAKEWARDEN_DATA_DIR": "by-variable"}):
        assert [path.name for path in tmp_path.iterdir()] == ["by-flag"]


def test_the_demo_tables_are_made_once(tmp_path):
    def tables_after_a_start():
        with Server(tmp_path, "--demo") as server:
            admin = server.admin()
            names = admin.column("SHOW TABLES IN demo", "tableName")
            return {name: (admin.detail(f"demo.{name}"), checksum(admin.read(f"demo.{name}"))) for name in names}

    first = tables_after_a_start()
    assert len(first) > 1
    assert all(contents.rows > 0 for _, contents in first.values())
    assert tables_after_a_start() == first


def test_a_second_server_on_the_same_sqlite_directory_is_refused(tmp_path):
    with Server(tmp_path) as first:
        second = run_command(tmp_path, "serve", "--listen", "127.0.0.1:0")
        assert (second.returncode, second.stdout) == (1, b"")
        assert f"Another server is using {first.data_directory}" in second.stderr.decode()
        assert first.admin().column("SHOW CATALOGS", "catalog") == ["main"]
