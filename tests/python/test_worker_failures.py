"""A worker that dies, hangs or is cut off ends the run in time, by name."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import arguments, column, voxfit
from worker_support import EXACT, by_hand, finish, steps_in, torchrun, wait_for_step, worker_of

RECIPE = "conformer-ctc-tiny"
HOST = socket.gethostname()


@pytest.fixture
def endless(quick):
    return quick | EXACT | {"steps": 100_000, "worker_timeout": 30}


def started(settings, before=()):
    launcher = by_hand([*before, *arguments("train", RECIPE, settings)])
    wait_for_step(settings["out"], 3, launcher)
    return launcher


def listening_addresses(process):
    sockets = {str(link.readlink()) for link in Path(f"/proc/{process}/fd").iterdir() if link.is_symlink()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in Path(f"/proc/{process}/net/{table}").read_text().splitlines()[1:]
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops_all_and_they_listen_on_loopback_alone(number, endless):
    launcher = started(endless | {"devices": 2})
    assert listening_addresses(launcher.pid) == set()
    assert listening_addresses(worker_of(launcher, 0)) | listening_addresses(worker_of(launcher, 1)) == {
        "0100007F"
    }
    os.kill(launcher.pid if number == signal.SIGINT else worker_of(launcher, 1), number)
    assert finish(launcher, 20)[0] == 128 + number
    assert [file.name for file in (endless["out"] / "checkpoints").iterdir()] == [
        f"step-{steps_in(endless['out']):08}"
    ]


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGKILL, "was killed by SIGKILL"), (signal.SIGSTOP, "has been silent")]
)
def test_a_dead_or_frozen_worker_is_named_and_the_leader_saves(number, words, endless):
    launcher = started(endless | {"devices": 2})
    victim = worker_of(launcher, 1)
    os.kill(victim, number)
    status, errors = finish(launcher, 20)
    assert status == 1
    assert f"Worker 1 on {HOST} {words}" in errors
    assert not Path(f"/proc/{victim}").exists()
    assert (endless["out"] / "checkpoints" / f"step-{steps_in(endless['out']):08}").exists()


def test_a_worker_that_hangs_on_its_disk_is_named(endless):
    """Nobody reads the pipe that stands in for the log, so opening it never returns."""
    launcher = started(endless | {"devices": 2, "worker_timeout": 8})
    os.mkfifo(endless["out"] / "pipe")
    (endless["out"] / "pipe").replace(endless["out"] / "metrics.jsonl")
    status, errors = finish(launcher, 60)
    assert status == 1
    assert f"Worker 0 on {HOST} is stuck" in errors


def test_a_workers_own_error_reaches_the_user(endless, corpus, tmp_path):
    copy = shutil.copytree(corpus["data.train"].parent, tmp_path / "corpus")
    launcher = started(endless | {"devices": 2, "data.train": copy / "train.tsv"})
    (copy / "train7.wav").unlink()
    status, errors = finish(launcher, 30)
    assert status == 2
    assert "train7.wav" in errors


def test_workers_outlast_a_hang_up_under_nohup_but_not_their_launcher(endless):
    launcher = started(endless | {"devices": 2}, ["nohup"])
    launcher.send_signal(signal.SIGHUP)
    wait_for_step(endless["out"], steps_in(endless["out"]) + 20, launcher)
    launcher.kill()
    finish(launcher, 10)
    voxfit("train", RECIPE, endless | {"steps": 2})


def test_torchrun_restarts_from_the_last_checkpoint(quick, tmp_path):
    settings = quick | EXACT | {"steps": 60, "save_every": 5}
    voxfit("train", RECIPE, settings | {"out": tmp_path / "unbroken"})
    agent = torchrun(
        ["--standalone", "--nproc-per-node=2", "--max-restarts=1"], arguments("train", RECIPE, settings)
    )
    wait_for_step(settings["out"], 8, agent)
    os.kill(worker_of(agent, 0), signal.SIGKILL)
    status, errors = finish(agent)
    assert status == 0, errors
    assert "Resuming after step" in errors
    assert column(settings["out"], "loss") == pytest.approx(column(tmp_path / "unbroken", "loss"), rel=1e-3)


@pytest.fixture
def hosts():
    """Two network namespaces with a link between them. Each is the start of a command line."""
    names = [f"voxfit-{os.getpid()}-{side}" for side in range(2)]
    if (
        shutil.which("ip") is None
        or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True, check=False).returncode != 0
    ):
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        subprocess.run(["ip", "netns", "add", names[1]], check=True)
        subprocess.run(
            [
                "ip",
                "link",
                "add",
                "wire",
                "netns",
                names[0],
                "type",
                "veth",
                "peer",
                "name",
                "wire",
                "netns",
                names[1],
            ],
            check=True,
        )
        for side, name in enumerate(names):
            for words in (
                ["addr", "add", f"10.77.0.{side + 1}/24", "dev", "wire"],
                ["link", "set", "wire", "up"],
                ["link", "set", "lo", "up"],
            ):
                subprocess.run(["ip", "-n", name, *words], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(
                f"ip netns pids {name} | xargs -r kill -9; ip netns del {name}", shell=True, check=False
            )


def on_both(hosts, line):
    options = ["--nnodes=2", "--master-addr=10.77.0.1", "--master-port=29500"]
    return [torchrun([*options, f"--node-rank={side}"], line, host) for side, host in enumerate(hosts)]


@pytest.mark.parametrize("trouble", ["kill", "cut"])
def test_two_hosts_train_until_one_is_lost(trouble, hosts, endless, tmp_path):
    voxfit("train", RECIPE, endless | {"steps": 5, "out": tmp_path / "alone"})
    agents = on_both(hosts, arguments("train", RECIPE, endless))
    wait_for_step(endless["out"], 5, agents[0])
    start = time.monotonic()
    if trouble == "kill":
        os.kill(worker_of(agents[1], 1), signal.SIGKILL)
    else:
        subprocess.run([*hosts[1], "ip", "link", "set", "wire", "down"], check=True)
    status, errors = finish(agents[0], 30)
    assert status != 0
    assert f"voxfit: Worker 1 on {HOST} has been silent" in errors
    if trouble == "cut":
        # Its worker, that is: torchrun's agent goes on trying to reach the first host.
        assert next(line for line in agents[1].stderr if line.startswith("voxfit:")).startswith(
            f"voxfit: Worker 1 on {HOST} has not reached"
        )
    assert time.monotonic() - start < 30
    agents[1].kill()
    assert column(endless["out"], "loss")[:5] == pytest.approx(column(tmp_path / "alone", "loss"), rel=1e-3)


def test_the_doctor_names_an_interface_that_the_other_host_cannot_reach(hosts):
    line = arguments("doctor", "", {"device": "cpu"})
    agents = on_both(
        hosts, ["env", "GLOO_SOCKET_IFNAME=lo", "sh", "-c", '"$@" >&2', "-", *filter(None, line)]
    )
    errors = finish(agents[0])[1]
    finish(agents[1])
    assert 'GLOO_SOCKET_IFNAME is "lo", which other machines cannot reach' in errors
    assert "set it to wire" in errors
