"""From a reply's text to rows, with the exporter found out as it is in use."""

import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope.collect.scrape.endpoint import Endpoint
from rankscope.collect.scrape.exposition import ScrapeError
from rankscope.collect.scrape.fields import Fields
from rankscope.collect.scrape.target import parse_targets
from support.exporters import dcgm, dme, lines

MIB = 1 << 20
SENTINELS = [2147483632, 2147483635, 140737488355328, 140737488355330, 9223372036854775794]


class Reader:
    def __init__(self, url="node:1", fields=()):
        self.endpoint = Endpoint(parse_targets([url])[0], Fields(fields))

    def __call__(self, text, table="gpu", chunk=61):
        reply, data = self.endpoint.new_reply(), text.encode()
        for start in range(0, len(data), chunk):
            reply.feed(data[start : start + chunk])
        reply.finish()
        submission = self.endpoint.answered(reply, 1)
        self.notes = submission.notes
        rows = submission.rows[table].to_pylist() if table in submission.rows else []
        return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]


@pytest.fixture
def read():
    return Reader()


def pick(rows, *columns):
    return [tuple(row.get(column) for column in columns) for row in rows]


H100 = {
    "host": "n01",
    "time_ns": 1,
    "vendor": "nvidia",
    "via": "dcgm",
    "index": 0,
    "uuid": "GPU-0",
    "model": "NVIDIA H100",
    "util_pct": 75,
    "memory_util_pct": 25,
    "memory_used_bytes": 100 * MIB,
    "memory_total_bytes": 1010 * MIB,
    "power_w": 300.5,
    "energy_j": 1234.5,
    "temperature_c": 60,
    "memory_temperature_c": 70,
    "sm_clock_mhz": 1980,
    "memory_clock_mhz": 2619,
    "throttle": "sw_power_cap|hw_thermal_slowdown",
    "throttled_ns": 3_500_000_000,
    "ecc_errors": 5,
    "xid": 79,
}
UNCHANGED = {"DEV_ECC_SBE_VOL_TOTAL": 4, "DEV_ECC_DBE_VOL_TOTAL": 1, "DEV_CLOCKS_EVENT_REASONS": 69}


def test_dcgm_up_to_4_8(read):
    text = dcgm(
        DEV_GPU_UTIL=75,
        PROF_GR_ENGINE_ACTIVE=0.1,
        DEV_MEM_COPY_UTIL=25,
        DEV_FB_USED=100,
        DEV_FB_FREE=900,
        DEV_FB_RESERVED=10,
        DEV_POWER_USAGE=300.5,
        DEV_TOTAL_ENERGY_CONSUMPTION=1_234_500,
        DEV_GPU_TEMP=60,
        DEV_MEMORY_TEMP=70,
        DEV_SM_CLOCK=1980,
        DEV_MEM_CLOCK=2619,
        DEV_POWER_VIOLATION=3_000_000_000,
        DEV_THERMAL_VIOLATION=500_000_000,
        **UNCHANGED,
    ) + dcgm(labels={"err_code": 79, "err_msg": "GPU has fallen off the bus"}, DEV_XID_ERRORS=79)
    assert read(text) == [H100]
    assert read.notes == {}


def test_dcgm_since_4_9(read):
    text = dcgm(
        DEV_GPU_UTIL_RATIO=0.75,
        DEV_MEMORY_UTIL_RATIO=0.25,
        DEV_FB_USED_BYTES=100 * MIB,
        DEV_FB_CAPACITY_BYTES=1010 * MIB,
        DEV_BOARD_POWER_WATTS=300.5,
        DEV_GPU_ENERGY_JOULES_TOTAL=1234.5,
        DEV_GPU_TEMP_CELSIUS=60,
        DEV_MEMORY_TEMP_CELSIUS=70,
        DEV_SM_CLOCK_HERTZ="1.98e+09",
        DEV_MEMORY_CLOCK_HERTZ=2_619_000_000,
        DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL=3.5,
        DEV_XID_ERROR=79,
        **UNCHANGED,
    )
    assert read(text.replace("Hostname", "hostname")) == [H100]


def test_throttle_reasons_are_named_as_the_monitor_names_them(read):
    header = Path(__file__).parents[3] / "src/monitor/sources/throttle.h"
    names = re.findall(r'"(\w+)"', header.read_text().partition("kFromBit1")[2].partition("}")[0])
    (row,) = read(dcgm(DEV_CLOCKS_EVENT_REASONS=2 ** (len(names) + 2) - 1))
    assert row["throttle"].split("|") == [*names, "other"]


def test_dcgm_1_x(read):
    text = lines({"gpu": 2, "uuid": "GPU-x"}, {"dcgm_power_usage": 50, "dcgm_gpu_utilization": 9})
    assert pick(read(text), "host", "uuid", "power_w", "util_pct") == [("node", "GPU-x", 50, 9)]


def test_a_ratio_that_turns_out_to_be_a_percentage_stays_one(read):
    assert [read(dcgm(DEV_GPU_UTIL_RATIO=n))[0]["util_pct"] for n in (0, 87, 1)] == [0, 87, 1]


@pytest.mark.parametrize(
    "blank", [*SENTINELS, "NaN", "+Inf", "<<<NOT_SUPPORTED>>>", "", "1.2e+", -1, 1e300]
)
def test_one_bad_value_costs_one_field(read, blank):
    rows = read(
        dcgm(DEV_TOTAL_ENERGY_CONSUMPTION=blank, DEV_GPU_TEMP=60) + dcgm(1, DEV_FB_USED=blank)
    )
    assert pick(rows, "uuid", "energy_j", "temperature_c") == [("GPU-0", None, 60)]
    assert read.notes["energy_j"].startswith("GPU 0: DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION")


def test_a_real_counter_may_lie_beyond_the_lower_sentinels(read):
    assert read(dcgm(DEV_TOTAL_ENERGY_CONSUMPTION=2147483640))[0]["energy_j"] == 2147483.64


def test_mig_slices_share_one_power(read):
    text = "".join(
        dcgm(
            labels={"GPU_I_ID": 7 + n, "GPU_I_PROFILE": "<<<NULL>>>"},
            DEV_POWER_USAGE=52.7 + n / 100,
            DEV_GPU_UTIL=0,
            PROF_GR_ENGINE_ACTIVE=0.35 * n,
            DEV_FB_USED=n,
        )
        for n in range(4)
    )
    assert pick(read(text), "uuid", "partition", "power_w", "util_pct", "memory_used_bytes") == [
        ("GPU-0", None, 52.7, None, None),
        ("GPU-0", "7", None, 0, 0),
        ("GPU-0", "8", None, 35, MIB),
        ("GPU-0", "9", None, 70, 2 * MIB),
        ("GPU-0", "10", None, 100, 3 * MIB),
    ]


def test_switches_and_shared_gpus_add_no_rows(read):
    text = lines({"nvswitch": 0}, {"DCGM_FI_DEV_POWER_USAGE": 9})
    text += "".join(dcgm(labels={"pod": pod}, DEV_POWER_USAGE=80) for pod in "ab")
    assert pick(read(text), "uuid", "power_w") == [("GPU-0", 80)]


@pytest.mark.parametrize("prefix", ["", "amd_", "my_gpu_fleet_"])
def test_dme_with_any_prefix(read, prefix):
    text = dme(
        prefix=prefix,
        labels={"gpu_partition_id": "NA", "gpu_compute_partition_type": "none"},
        gpu_gfx_activity=90,
        gpu_umc_activity=40,
        gpu_used_vram=1000,
        gpu_used_visible_vram=1,
        gpu_total_vram=196592,
        gpu_average_package_power=410,
        gpu_energy_consumed="2.5e+09",
        gpu_edge_temperature=40,
        gpu_junction_temperature=66,
        gpu_ecc_correct_total=2,
        gpu_ecc_uncorrect_total=1,
    )
    for stack, celsius in enumerate((50, 58, 65535)):
        text += dme(prefix=prefix, labels={"hbm_index": stack}, gpu_hbm_temperature=celsius)
    assert read(text) == [
        {
            "host": "a01",
            "time_ns": 1,
            "vendor": "amd",
            "via": "amd_dme",
            "index": 0,
            "uuid": "S0",
            "model": "MI300X",
            "util_pct": 90,
            "memory_util_pct": 40,
            "memory_used_bytes": 1000 * MIB,
            "memory_total_bytes": 196592 * MIB,
            "power_w": 410,
            "energy_j": 2500,
            "temperature_c": 66,
            "memory_temperature_c": 58,
            "ecc_errors": 3,
        }
    ]


def test_package_power_wins_in_either_order(read):
    for order in itertools.permutations([dme(gpu_power_usage=1), dme(gpu_package_power=2)]):
        assert read("".join(order))[0]["power_w"] == 2
    assert read(dme(gpu_power_usage=1, gpu_package_power=0))[0]["power_w"] == 1


@pytest.mark.parametrize("spell", [str.lower, "GPU_CLOCK_TYPE_{}".format])
def test_lowest_clock_index_of_each_type_wins(read, spell):
    clocks = [
        dme(
            labels={"clock_type": spell(kind), "clock_index": index}, gpu_clock=mhz, gpu_max_clock=9
        )
        for kind, index, mhz in [("SYSTEM", 10, 1), ("SYSTEM", 2, 132), ("MEMORY", 8, 900)]
    ]
    clocks.append(dme(labels={"clock_type": spell("VIDEO"), "clock_index": 0}, gpu_clock=29))
    for order in itertools.permutations(clocks):
        assert pick(read("".join(order)), "sm_clock_mhz", "memory_clock_mhz") == [(132, 900)]


@pytest.mark.parametrize(("serials", "ids"), [("AB", "AB"), (["", ""], ["a01:0", "a01:2"])])
def test_dme_partitions_lie_on_their_card(read, serials, ids):
    text = ""
    for gpu in range(4):
        labels = {"gpu_partition_id": gpu % 2, "gpu_compute_partition_type": "dpx"}
        labels["serial_number"] = serials[gpu // 2]
        sensors = {"gpu_package_power": 500, "gpu_gfx_activity": 80 + gpu, "gpu_umc_activity": 9}
        sensors = dict.fromkeys(sensors, 0) if gpu % 2 else sensors
        text += dme(gpu, labels, gpu_used_vram=gpu, **sensors)
    columns = ("uuid", "partition", "power_w", "util_pct", "memory_util_pct", "memory_used_bytes")
    assert sorted(pick(read(text), *columns), key=lambda row: (row[0], row[1] or "")) == [
        row
        for card, first in zip(ids, (0, 2), strict=True)
        for row in [
            (card, None, 500, 80 + first, 9, None),
            (card, "0", None, None, None, first * MIB),
            (card, "1", None, None, None, (first + 1) * MIB),
        ]
    ]
    assert read.notes == {}


@pytest.mark.parametrize(
    ("serial", "uuid", "expected"),
    [
        ("6924", "44ff74a1-0000-1000-8005-4617353a63d0", "6924"),
        ("", "44ff74a1-0000-1000-8005-4617353a63d0", "44054617353a63d0"),
        ("N/A", "44ff74a1-1111-4000-8005-4617353a63d0", "44ff74a1-1111-4000-8005-4617353a63d0"),
        # As ids, these would make one card of all a cluster's single-GPU virtual machines.
        ("", "00000000-0000-0000-0000-000000000000", "a01:0"),
        ("0", "00ff74b5-0000-1000-8000-000000000000", "a01:0"),
    ],
)
def test_id_of_an_amd_card(read, serial, uuid, expected):
    text = dme(0, {"serial_number": serial, "gpu_uuid": uuid}, gpu_package_power=9)
    assert pick(read(text), "uuid") == [(expected,)]


@pytest.mark.parametrize("prefix", ["", "amd_", "amd"])
def test_further_field_is_found_behind_any_prefix(prefix):
    read = Reader(fields=["gpu_health"])
    rows = read(dme(prefix=prefix, gpu_health=1), "counters")
    assert (pick(rows, "name", "value"), read.notes) == ([(f"{prefix}gpu_health", 1)], {})


def test_cards_with_one_serial_stay_apart(read):
    text = "".join(dme(gpu, {"serial_number": "x"}, gpu_package_power=9) for gpu in (0, 1))
    assert pick(read(text), "uuid") == [("a01:0",), ("a01:1",)]


def test_zero_power_is_flagged_and_a_vanished_field_goes_stale(read):
    assert "power_w" not in read(dme(gpu_package_power=0, gpu_gfx_activity=5))[0]
    assert "is 0, as from a sensor that is not supported" in read.notes["power_w"]
    assert read(dme(gpu_package_power=300, gpu_gfx_activity=5))[0]["power_w"] == 300
    assert read.notes == {}
    assert "power_w" not in read(dme(gpu_gfx_activity=5))[0]
    assert read.notes == {"power_w": "GPU 0: no longer reported"}


def test_odd_labels_and_lines(read):
    text = (
        "\ufeff# HELP gpu_package_power\r\n"
        'gpu_package_power {card_model="A, [B] {c} \\"d\\" \\\\", gpu_id = "0",} 7 1700\r\n'
        'gpu_gfx_activity{gpu_id="0 5\n'
        'gpu_gfx_activity{gpu_id="0"\n'
        'gpu_package_power{gpu_id="1"} 8'
    )
    assert pick(read(text), "model", "power_w") == [('A, [B] {c} "d" \\', 7), (None, 8)]
    assert "gpu_gfx_activity" in read.notes["reply"]


def test_a_prefix_is_never_overruled():
    with pytest.raises(ScrapeError, match="no GPU metrics of dcgm; check the prefix"):
        Reader("dcgm:node:1")(dme(gpu_package_power=300))


def test_another_exporters_similar_names_are_not_taken_for_amds(read):
    with pytest.raises(ScrapeError, match="no GPU metrics of dcgm or amd_dme"):
        read(lines({"uuid": "x"}, {"nvidia_gpu_power_usage": 3}))


def test_fields_keep_their_device_kind_and_own_labels():
    names = ["DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "DCGM_FI_DEV_XID_ERRORS", "gpu_xgmi_link_rx"]
    read = Reader(fields=[*names, "process_open_fds", "absent"])
    text = "".join(f"# TYPE {name} counter\n" for name in names[:2])
    text += dcgm(labels={"GPU_I_ID": 3}, DEV_PCIE_REPLAY_COUNTER=4) + dcgm(DEV_XID_ERRORS=79)
    text += dme(labels={"link_index": 1, "pod": ""}, prefix="amd_", gpu_xgmi_link_rx=6)
    assert pick(
        read(text + "process_open_fds 9", "counters"), "name", "kind", "device", "value"
    ) == [
        ('DCGM_FI_DEV_PCIE_REPLAY_COUNTER{partition="3"}', "counter", "GPU-0", 4),
        ("DCGM_FI_DEV_XID_ERRORS", "gauge", "GPU-0", 79),
        ('amd_gpu_xgmi_link_rx{link_index="1"}', "gauge", "S0", 6),
        ("process_open_fds", "gauge", None, 9),
    ]
    assert read.notes == {"--scrape-field": "not in the reply: absent"}


def test_fields_are_written_when_they_change_or_go():
    read = Reader(fields=["DCGM_FI_PROF_SM_ACTIVE"])
    replies = [dcgm(PROF_SM_ACTIVE=n) for n in (0.5, 0.5, 140737488355328, 0.7)]
    written = [pick(read(text, "counters"), "value") for text in (*replies, dcgm(DEV_GPU_TEMP=1))]
    assert written == [[(0.5,)], [], [(None,)], [(0.7,)], [(None,)]]


def test_fields_are_capped():
    read = Reader(fields=["many"])
    text = "".join(f'many{{n="{n}"}} 1\n' for n in range(10_005))
    assert len(read(text, "counters", chunk=1 << 15)) == 10_000
    assert read.notes["counters"] == "only 10,000 of 10,005 series are kept"


@given(st.integers(0, 400), st.integers(0, 9), st.text('{}",=\\\n 9e-.é²#', max_size=6))
def test_damage_never_raises_or_touches_another_gpu(at, cut, junk):
    text = dcgm(DEV_FB_USED=12, DEV_XID_ERRORS=3) + dme(0, {"gpu_partition_id": 1}, gpu_used_vram=5)
    text = text[:at] + junk + text[at + cut :] + "\n" + dcgm(7, DEV_POWER_USAGE=70)
    assert ("GPU-7", 70) in pick(Reader()(text), "uuid", "power_w")


@pytest.mark.parametrize(
    "name", ["localhost", "LOCALHOST.localdomain", "127.0.0.1", "localhost:55"]
)
def test_exporters_that_call_themselves_localhost_are_named_from_their_urls(name):
    for text in (
        f'DCGM_FI_DEV_POWER_USAGE{{gpu="0",Hostname="{name}"}} 100\n',
        f'gpu_package_power{{gpu_id="0",hostname="{name}"}} 100\n',
    ):
        rows = [row for host in ("a", "b") for row in Reader(f"{host}:1")(text)]
        assert pick(rows, "host", "uuid") == [("a", "a:0"), ("b", "b:0")]
