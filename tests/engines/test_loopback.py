import socket
import subprocess
import sys

from benchmarks.loopback import confined


def test_only_loopback_exists_and_nothing_outlives_the_command(loopback):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()

    # The output's pipe stays open for as long as the orphan lives.
    command = [sys.executable, "-m", "benchmarks.loopback", "sh", "-c", "sleep 300 & exit 3"]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == 3
    with subprocess.Popen(confined(["sh", "-c", "echo; sleep 300"]), stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        launcher.kill()
        launcher.communicate(timeout=60)
