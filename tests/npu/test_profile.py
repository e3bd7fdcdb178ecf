"""The columns are those of real profiles: torch-npu 2.7.1 at level 0, and CANN 8 and 9 at level 1."""

import csv

import pytest

from kernelopt.errors import CandidateError
from kernelopt.worker.npu.profile import FLUSH, calls_in, typical

BASIC = "Device_id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Block Dim".split(",")  # noqa: SIM905
PIPES = {"aic": ["mac", "scalar", "mte1", "mte2", "fixpipe"], "aiv": ["vec", "scalar", "mte2", "mte3"]}


def detailed(blocks):
    columns = ["Step Id", "Device_id", "Model ID", "Task ID", "Stream ID", "Name", "Type", "OP State"]
    columns += [
        "Accelerator Core",
        "Start Time(us)",
        "Duration(us)",
        "Wait Time(us)",
        blocks,
        f"Mix {blocks}",
    ]
    columns += ["HF32 Eligible"]
    columns += [
        f"{side} {what}" for side in ("Input", "Output") for what in ("Shapes", "Data Types", "Formats")
    ]
    columns += ["Context ID"]
    for core, total in (("aic", "aicore_time(us)"), ("aiv", "aiv_time(us)")):
        columns += [total, f"{core}_total_cycles"]
        columns += [f"{core}_{pipe}_{what}" for pipe in PIPES[core] for what in ("time(us)", "ratio")]
        columns += [f"{core}_icache_miss_rate"]
    return [*columns, "cube_utilization(%)"]


def write(path, columns, kernels):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, restval="N/A", extrasaction="ignore")
        writer.writeheader()
        for order, (name, us, more) in reversed(list(enumerate(kernels))):
            # These differ only in digits that a float would lose.
            row = {"Name": name, "Start Time(us)": f"1786950519835364.0{order:02}\t", "Duration(us)": us}
            writer.writerow(
                row | {"Block Dim": 40, "Block Num": 40, "Input Shapes": '"48,4096;48,4096"'} | more
            )
    return path


@pytest.mark.parametrize("columns", [BASIC, detailed("Block Dim"), detailed("Block Num")])
def test_every_kernel_of_a_call_counts_and_no_flush_does(tmp_path, columns):
    kernels = [("aclnnInplaceZero_ZerosLike", 99, {})]
    for us in (3, 50, 4):
        kernels += [(FLUSH, 300, {}), ("aclnnInplaceZero_ZerosLike", 1.5, {}), ("scale", us, {})]
    time_us, found = typical(calls_in(write(tmp_path / "k.csv", columns, kernels), 3))
    assert time_us == 5.5
    assert [(each.kernel, each.time_us, each.programs) for each in found][1:] == [("scale", 4, 40)]


def test_pipe_ratios_give_the_diagnosis(tmp_path):
    vector = {"aiv_time(us)": 2, "aiv_vec_ratio": 0.25, "aiv_scalar_ratio": 0.7, "aiv_mte2_ratio": 0.15}
    vector |= {"aicore_time(us)": 0.0, "aic_mac_ratio": 0.0}
    mixed = {
        "aicore_time(us)": 98,
        "aic_mac_ratio": 0.9,
        "aic_mte2_ratio": 0.5,
        "aiv_time(us)": 96,
        "aiv_mte2_ratio": 0.1,
    }
    kernels = [(FLUSH, 300, {}), ("scale", 3, vector), ("linear_mix_aic", 100, mixed)]
    ((scale, linear),) = calls_in(write(tmp_path / "k.csv", detailed("Block Num"), kernels), 1)
    assert scale.busy_us == pytest.approx({"scalar": 1.4, "launch": 1, "vector": 0.5, "load": 0.3})
    assert (scale.bottleneck, scale.pipelining) == ("scalar", "off")
    assert (linear.kernel, linear.bottleneck, linear.pipelining) == ("linear", "cube", "on")
    assert linear.busy_us["load"] == 49


def test_a_kernel_cannot_hide_under_the_name_of_the_flush(tmp_path):
    path = write(tmp_path / "k.csv", BASIC, [(FLUSH, 300, {}), (FLUSH, 40, {})])
    with pytest.raises(CandidateError, match="has 2 kernels named"):
        calls_in(path, 1)
