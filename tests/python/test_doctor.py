import json
import subprocess

import pytest
from support import MIB, VOXFIT, arguments
from voxfit.workers import place
from worker_support import EXACT

from voxfit import libtorch


def doctor(*before):
    done = subprocess.run(
        [*before, *VOXFIT, "doctor", "device=cpu", "--json"], capture_output=True, text=True, check=False
    )
    return done.returncode, json.loads(done.stdout)


def with_tmpfs(folder, size):
    """The start of a command line that has so small a file system there, for itself alone."""
    start = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"',
        str(folder),
    ]
    if subprocess.run([*start, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs the right to mount in a namespace")
    return start


def test_a_small_dev_shm_is_named_and_workers_on_the_cpu_do_without_it(quick):
    small = with_tmpfs("/dev/shm", "64k")
    status, result = doctor(*small)
    assert (status, result["workers"]) == (0, 2)
    (finding,) = (own for own in result["findings"] if "/dev/shm" in own["cause"])
    assert "256 MiB short" in finding["cause"]
    assert "--shm-size" in finding["fix"]
    subprocess.run(
        [*small, *arguments("train", "conformer-ctc-tiny", quick | EXACT | {"devices": 2})], check=True
    )


def test_a_wrong_interface_is_named_by_the_doctor_and_before_training(quick):
    wrong = ["env", "GLOO_SOCKET_IFNAME=nosuch0"]
    status, result = doctor(*wrong)
    assert status == 1
    assert 'GLOO_SOCKET_IFNAME is "nosuch0"' in result["findings"][0]["cause"]
    assert "lo" in result["findings"][0]["fix"]
    done = subprocess.run(
        [*wrong, *arguments("train", "conformer-ctc-tiny", quick | EXACT | {"devices": 2})],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "nosuch0" in done.stderr) == (1, True)
    assert not quick["out"].exists()


def test_a_failed_all_reduce_shows_its_reason_and_the_fallback_that_works():
    """The first of the list is there, so only the test itself can find the fault."""
    status, result = doctor("env", "GLOO_SOCKET_IFNAME=lo,nosuch0")
    assert status == 1
    assert "nosuch0" in result["findings"][0]["cause"]
    assert "works with GLOO_SOCKET_IFNAME unset" in result["findings"][-1]["cause"]


def machine(rank, **changes):
    interfaces = {
        "lo": {"up": True, "loopback": True, "addresses": ["127.0.0.1"]},
        "docker0": {"up": True, "loopback": False, "addresses": ["172.17.0.1"]},
        "eth0": {"up": True, "loopback": False, "addresses": ["10.0.0.5"]},
    }
    gpu = {
        "uuid": f"GPU-{rank}",
        "driver": 12040,
        "runtime": 12060,
        "nccl": "2.28.9",
        "broken_copies": [],
    } | changes.pop("gpu", {})
    limits = {
        "shared_memory": 8192 * MIB,
        "locked_memory": 8 * MIB,
        "open_files": 1024,
        "disk": 50_000 * MIB,
        "rdma_ports": {},
    }
    return (
        {"host": "a", "local_size": 2, "interfaces": interfaces, "environment": {}, "gpu": gpu}
        | limits
        | changes
    )


def findings(*workers):
    return json.loads(libtorch.native().findings(json.dumps(workers)))


HARMLESS = "a:51:51 [1] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]\n"


@pytest.mark.parametrize(
    ("changes", "fatal", "cause", "fix"),
    [
        ({"gpu": {"uuid": "GPU-0"}}, True, "Workers 0 and 1 are on the same GPU", "CUDA_VISIBLE_DEVICES"),
        (
            {"gpu": {"runtime": 13000}},
            True,
            "driver is for CUDA 12.4, but PyTorch needs 13.0",
            "Update the driver",
        ),
        ({"gpu": {"nccl": "2.21.5"}}, True, "NCCL is 2.21.5 here", "one build"),
        ({"gpu": {"broken_copies": ["1"]}}, True, "arrives damaged", "NCCL_P2P_DISABLE"),
        ({"rdma_ports": {"mlx5_0:1": "4: ACTIVE"}}, False, "Only 8 MiB of memory may be locked", "memlock"),
        ({"open_files": 64}, False, "Only 64 files", "ulimit -n"),
        ({"environment": {"NCCL_SOCKET_IFNAME": "^lo,docker,eth"}}, True, "no such interface", "eth0"),
        (
            {"environment": {"NCCL_SOCKET_IFNAME": "docker"}, "route": "10.0.0.5"},
            False,
            "reached through eth0",
            "set it to eth0",
        ),
        (
            {
                "log": HARMLESS
                + "include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device"
            },
            True,
            "posix_fallocate",
            "--shm-size",
        ),
        (
            {"log": "NCCL WARN unlink shared memory /dev/shm/nccl-d5rTd0 failed, error: No such file"},
            True,
            "systemd",
            "RemoveIPC",
        ),
        (
            {"log": "misc/ibvwrap.cc:284 NCCL WARN Call to ibv_reg_mr failed"},
            True,
            "could not lock memory",
            "memlock",
        ),
        (
            {"log": "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument"},
            True,
            "GID",
            "NCCL_IB_GID_INDEX",
        ),
        (
            {"log": "NCCL WARN Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1a000"},
            True,
            "one GPU",
            "CUDA_VISIBLE_DEVICES",
        ),
        (
            {"log": "NCCL WARN Connect to 172.17.0.2<40213> failed : Connection timed out"},
            True,
            "172.17.0.2",
            "NCCL_SOCKET_IFNAME",
        ),
        (
            {"log": HARMLESS + "NCCL WARN Something new"},
            True,
            "failed: NCCL WARN Something new",
            "NCCL_DEBUG=INFO",
        ),
    ],
)
def test_findings_from_facts_and_log_lines(changes, fatal, cause, fix):
    (found,) = findings(machine(0), machine(1, **changes))
    assert (found["fatal"], found["rank"]) == (fatal, 1)
    assert cause in found["cause"]
    assert fix in found["fix"]


def test_sound_machines_have_no_findings_and_a_full_disk_has_one():
    assert findings(machine(0), machine(1, environment={"NCCL_SOCKET_IFNAME": "eth"})) == []
    assert "100 MiB free" in findings(machine(0, disk=100 * MIB))[0]["cause"]


def test_a_place_under_slurm():
    step = {
        "SLURM_PROCID": "9",
        "SLURM_STEP_NUM_TASKS": "11",
        "SLURM_LOCALID": "1",
        "SLURM_NODEID": "2",
        "SLURM_JOB_ID": "77",
        "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
        "SLURM_STEP_NODELIST": "gpu[01-02,07],cpu1",
    }
    assert place.find(step) == place.Place(9, 11, 1, 3, "gpu01", 20770)
    assert place.find({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}) == place.Place()
    inside = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "b", "MASTER_PORT": "5"}
    assert place.find(step | inside) == place.Place(1, 2, 0, 1, "b", 5)
