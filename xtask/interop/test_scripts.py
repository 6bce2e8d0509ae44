"""Python jobs as real child processes, and endpoints as a validator and the Python client see them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import pytest

import vatn
from interop.harness import environment
from interop.harness.catalog import wait_until
from interop.harness.cli import PATIENCE_SECONDS, Lake, VatnError
from interop.harness.served import served

CLIENT = f"import sys; sys.path.insert(0, {str(environment.WORKSPACE / 'python')!r}); import vatn"
# Leaves a process in a session of its own, says its id and its own, and hangs.
SPAWNS = """
    import os, subprocess, time
    stray = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True)
    print("pids", os.getpid(), stray.pid)
    time.sleep(600)
"""


def new(folder):
    return Lake(folder / "lake", {"VATN_SCRIPTS_PYTHON": sys.executable, "SERVER_SECRET": "hush"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(new(tmp_path_factory.mktemp("scripts"))) as server:
        yield server


def create(name, program, clauses=""):
    return f"CREATE JOB {name} {clauses} LANGUAGE PYTHON AS $${program}$$"


def said(source, job):
    query = f"SELECT message FROM system.job_logs WHERE job = '{job}' ORDER BY run_id, attempt, line"
    return [message for (message,) in source.query(query)]


def pids(server, job):
    wait_until("the job speaks", lambda: any(line.startswith("pids") for line in said(server, job)))
    return next(line for line in said(server, job) if line.startswith("pids")).split()[1:]


def wait_for_end(processes):
    def is_gone(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
        return state.strip()[:1] in ("", "Z")

    wait_until("the job's processes end", lambda: all(map(is_gone, processes)))


def job_tokens(source):
    return source.query("SELECT count(*) FROM system.tokens WHERE comment LIKE 'run %'")[0][0]


def test_a_job_writes_its_window_as_its_owner_with_the_client(server):
    program = f"""
        {CLIENT}
        run = vatn.current_run()
        with vatn.connect() as conn:
            row = [run.window_start, run.window_end.isoformat(), run.attempt]
            conn.sql("INSERT INTO days SELECT CAST(? AS DATE), ?, ?, current_user()", row)
    """
    server.sql("""CREATE DATABASE dws; CREATE USER ana; GRANT CREATE JOB, RUN PYTHON ON LAKE TO ana;
        CREATE TABLE dws.days (day DATE, until STRING, attempt INT, who STRING);
        GRANT INSERT ON dws.days TO ana""")
    job = create("daily", program, "SCHEDULE '0 2 * * *' TIME ZONE 'Asia/Shanghai'")
    run = "RUN JOB daily FROM '2025-01-01' TO '2025-01-02'"
    server.sql(f"USE dws; {job}; {run}", token=server.token_for("ana"))
    assert server.query("SELECT * FROM dws.days") == [("2025-01-01", "2025-01-02T00:00:00+08:00", 1, "ana")]


def test_the_environment_holds_an_address_and_a_token_that_ends_with_the_run(server, tmp_path):
    program = f"""
        import os, sys
        token = os.environ["VATN_TOKEN"]
        open({str(tmp_path / "token")!r}, "w").write(token)
        print(sorted(os.environ), os.environ["VATN_URL"])
        print("files", sorted(os.listdir("/dev/fd")))
        print("token", token, token.split("_", 2)[2])
        print(token * 1000)
        for n in range(5000): print(n)
        raise ValueError(token)
    """
    with pytest.raises(VatnError, match=r"ValueError: \*\*\*"):
        server.sql(create("tells", program) + "; RUN JOB tells")
    token, lines = (tmp_path / "token").read_text(), said(server, "tells")
    assert f"['VATN_TOKEN', 'VATN_URL'] {server.url}" in lines
    # Beside the three streams, only /dev/null and the listing's own.
    assert "files ['0', '1', '2', '3', '4']" in lines
    assert "token *** ***" in lines
    assert len(lines) < 1010
    assert token[:24] not in "".join(lines)
    with pytest.raises(VatnError, match="unauthenticated"):
        server.sql("SELECT 1", token=token)


@pytest.mark.parametrize("how", ["cancel", pytest.param("timeout", marks=pytest.mark.full)])
def test_a_stopped_job_takes_its_children_with_it(server, how):
    server.sql(create(how, SPAWNS, "WITH ('timeout' = '10s')" if how == "timeout" else ""))
    ran = server.lake.with_variables(VATN_TOKEN=server.token)
    with ran.start("sql", "--url", server.url, "-c", f"RUN JOB {how}") as running:
        processes = pids(server, how)
        if how == "cancel":
            server.sql("CANCEL JOB cancel")
        assert running.wait(PATIENCE_SECONDS) == 1
    wait_for_end(processes)
    wait_until("the token is revoked", lambda: job_tokens(server) == 0)


def test_a_job_dies_with_its_server(tmp_path):
    with served(new(tmp_path)) as server:
        server.sql(create("hangs", SPAWNS))
        ran = server.lake.with_variables(VATN_TOKEN=server.token)
        with ran.start("sql", "--url", server.url, "-c", "RUN JOB hangs"):
            processes = pids(server, "hangs")
            server.kill()
        wait_for_end(processes)


def test_with_no_server_a_run_gets_a_door_of_its_own(tmp_path):
    program = """
        import os, urllib.request
        headers = {"Authorization": "Bearer " + os.environ["VATN_TOKEN"]}
        body = b'{"sql": "CREATE TABLE made AS SELECT 7 AS n"}'
        urllib.request.urlopen(urllib.request.Request(os.environ["VATN_URL"] + "/api/v1/sql", body, headers))
    """
    lake = new(tmp_path)
    assert lake.sql(create("alone", program), "RUN JOB alone", "SELECT n FROM made")[2] == [{"n": 7}]
    assert job_tokens(lake) == 0


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("/usr/bin/python3"), reason="needs root")
def test_another_system_user_needs_no_privilege_unless_it_can_open_the_lake():
    with tempfile.TemporaryDirectory() as folder:
        variables = {"VATN_SCRIPTS_PYTHON": "/usr/bin/python3", "VATN_SCRIPTS_PYTHON_USER": "65534:65534"}
        lake = Lake(Path(folder) / "lake", variables)
        lake.sql("CREATE USER ana", "GRANT CREATE JOB ON LAKE TO ana")
        job = create("apart", "import os; print('ids', os.getuid(), os.getgroups())")
        assert lake.run("sql", "--user", "ana", "-c", job).returncode == 0
        lake.sql("RUN JOB apart")
        assert "ids 65534 []" in said(lake, "apart")
        function = "CREATE TEMP FUNCTION f() RETURNS INT LANGUAGE PYTHON AS 'import os; return os.getuid()'"
        call = ("sql", "--user", "ana", "-c", f"{function}; SELECT f()")
        assert "65534" in lake.run(*call).stdout

        for path in (Path(folder), lake.folder, lake.folder / "catalog.db"):
            path.chmod(0o755)
        with pytest.raises(VatnError, match="python_user can open"):
            lake.sql("RUN JOB apart")
        assert "python_user can open" in lake.run(*call).stderr
        with pytest.raises(VatnError, match="RUN PYTHON"):
            lake.with_variables(VATN_SCRIPTS_PYTHON_USER="root").sql("RUN JOB apart")


@pytest.mark.full
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv")
def test_a_user_who_would_inherit_capabilities_is_not_apart():
    with tempfile.TemporaryDirectory() as folder, environment.binary().open("rb") as file:
        os.chown(folder, 65533, 65533)
        # That user may not be able to reach the binary by its path.
        binary = f"/proc/self/fd/{file.fileno()}"

        def sql(*arguments, capabilities="-all"):
            user = ["--reuid=65533", "--regid=65533", "--clear-groups"]
            kept = [f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"]
            command = [shutil.which("setpriv"), *user, *kept, binary, "sql", *arguments]
            variables = {"VATN_SCRIPTS_PYTHON_USER": "65534:65534"}
            return subprocess.run(
                command, cwd=folder, env=variables, pass_fds=[file.fileno()], capture_output=True, text=True
            )

        sql("-c", "CREATE USER ana; GRANT CREATE JOB ON LAKE TO ana").check_returncode()
        job = ["--user", "ana", "-c", create("apart", "pass")]
        assert "ambient capabilities" in sql(*job, capabilities="+setuid").stderr
        sql(*job).check_returncode()


def test_the_client_calls_an_endpoint(server):
    server.sql("CREATE ENDPOINT upto (n INT, `from` INT DEFAULT 0) AS SELECT id FROM range(:from, :n)")
    with vatn.connect(server.url, server.token) as conn:
        assert conn.call("upto", {"from": 2, "n": 4}).to_arrow().to_pydict() == {"id": [2, 3]}
        with pytest.raises(vatn.InvalidError, match="parameter n is missing"):
            conn.call("upto")
    with pytest.raises(vatn.UsageError, match="not running as a job"):
        vatn.current_run()


@pytest.mark.full
def test_the_description_is_valid_openapi_and_true_of_the_rows(server):
    server.sql("""CREATE ENDPOINT `every/type` (d DATE COMMENT 'A day', n DECIMAL(4,2) DEFAULT 1.5) AS
        SELECT :d AS d, :n AS n, 1 AS i, true AS b, double('NaN') AS f, now() AS t, X'00' AS x, NULL AS v,
          array(1) AS a, map(1, 2) AS m, named_struct('a', 1) AS s""")
    path = "/api/v1/endpoints/every%2Ftype"

    def fetch(route):
        request = urllib.request.Request(
            server.url + route, None, {"Authorization": f"Bearer {server.token}"}
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    document = fetch("/api/v1/openapi.json")
    schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    assert len(schema["items"]["properties"]) == 11
    program = (
        "import json, sys, jsonschema, openapi_spec_validator as spec;"
        "document, schema, rows = json.load(sys.stdin);"
        "spec.validate(document); jsonschema.validate(rows, schema)"
    )
    given = json.dumps([document, schema, fetch(f"{path}?d=2025-01-31")])
    subprocess.run(
        [environment.tool("openapi") / "bin/python", "-c", program], input=given, text=True, check=True
    )
