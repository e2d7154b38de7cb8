import pytest
from report_rows import T0, S, call, report_of, span

from rankscope import open_run
from rankscope.analysis.page import build_page
from rankscope.analysis.stats import Readings
from support.runs import write_run

MONITOR, EXPORTER = "a" * 16, "b" * 16


def gpu(start=0, every=1, **fields):
    """A row a second. A list gives each row's value."""
    count = max(len(value) for value in fields.values() if isinstance(value, list))
    fields = {"source": MONITOR, "host": "n0", "index": 0, "uuid": "GPU-a", "via": "nvml"} | fields
    return [
        {key: value[n] if isinstance(value, list) else value for key, value in fields.items()}
        | {"time_ns": T0 + int((start + n * every) * S)}
        for n in range(count)
    ]


def card(tmp_path, rows, **tables):
    (found,) = report_of(tmp_path, gpu=rows, **tables).gpus
    return found


def test_statistics_of_each_reading_and_null_for_what_is_unknown(tmp_path):
    rows = gpu(util_pct=[10, None, 30, 80], memory_used_bytes=[1, 2, 3, 4], temperature_c=60)
    found = card(tmp_path, rows)
    assert found.samples == 4
    assert found.util_pct == Readings(3, 40, 10, 80, 30, 80)
    assert found.memory_used_bytes == Readings(4, 2.5, 1, 4, 2, 4)
    assert found.temperature_c.p99 == 60
    assert {found.power_w, found.energy_j, found.throttled_ns, found.ecc_errors} == {None}


def test_counters_are_changes_since_the_start_across_resets(tmp_path):
    rows = gpu(
        energy_j=[9000, 9100, 50, 150], throttled_ns=[70, 70, 0, 5], ecc_errors=[12, 13, 0, 0]
    )
    found = card(tmp_path, rows)
    assert (found.energy_j, found.energy_from) == (250, "counter")
    assert (found.throttled_ns, found.throttled_from, found.ecc_errors) == (5, "counter", 1)


@pytest.mark.parametrize("counter", [None, 5000], ids=["absent", "never refreshed"])
def test_energy_is_integrated_from_power_and_labelled(tmp_path, counter):
    found = card(tmp_path, gpu(power_w=[100, 200, 200], energy_j=counter))
    assert (found.energy_j, found.energy_from) == (350, "integrated_power")


def test_power_is_not_integrated_over_a_gap(tmp_path):
    assert card(tmp_path, gpu(power_w=[100] * 3) + gpu(600, power_w=[100] * 3)).energy_j == 400


def test_time_throttled_comes_from_samples_without_a_counter(tmp_path):
    rows = gpu(throttle=["none", "power|thermal", "thermal", "none"], xid=[None, 0, 79, 79])
    found = card(tmp_path, rows)
    assert (found.throttled_ns, found.throttled_from) == (2 * S, "samples")
    assert (found.throttle_reasons, found.xid_codes) == (["power", "thermal"], [79])


def test_four_slices_that_repeat_the_cards_power_count_it_once(tmp_path):
    rows = [
        row
        for n, watts in enumerate((52.68, 52.70, 52.71, 52.73))
        for row in gpu(partition=str(n), power_w=[watts] * 11, util_pct=10 * n)
    ]
    report = report_of(tmp_path, gpu=rows)
    (found,) = report.gpus
    assert (found.samples, found.power_w.samples) == (11, 11)
    assert report.gpu_total.mean_power_w == pytest.approx(52.7, abs=0.05)
    assert report.gpu_total.energy_j == pytest.approx(527, abs=0.5)
    assert [part.util_pct.mean for part in found.partitions] == [0, 10, 20, 30]
    assert found.util_pct is None


def test_two_sources_of_one_card_count_once_and_fill_each_others_fields(tmp_path):
    rows = gpu(power_w=[100] * 11, energy_j=[100 * n for n in range(11)])
    rows += gpu(0.5, 3, source=EXPORTER, via="dcgm", power_w=[90] * 3, energy_j=[0, 300, 600])
    rows += gpu(0.6, 3, source=EXPORTER, via="dcgm", ecc_errors=[1, 3])
    found = card(tmp_path, rows)
    assert (found.power_w.samples, found.power_w.mean, found.energy_j) == (11, 100, 1000)
    assert (found.via, found.ecc_errors) == (["dcgm", "nvml"], 2)


def test_the_monitor_is_preferred_to_an_exporter_that_repeats_itself_more_often(tmp_path):
    rows = gpu(index=5, power_w=[300] * 11, energy_j=[300 * n for n in range(11)])
    stale = {"power_w": 70, "energy_j": [0] * 50 + [9000] * 51}
    rows += gpu(0, 0.1, source=EXPORTER, via="dcgm", host="a-pod", **stale)
    found = card(tmp_path, rows)
    assert (found.power_w.mean, found.energy_j, found.notes) == (300, 3000, [])
    assert (found.host, found.index) == ("n0", 5)


def test_a_card_keeps_one_line_on_the_page_while_an_exporter_fills_in(tmp_path):
    rows = gpu(index=5, power_w=[300] * 3)
    rows += gpu(source=EXPORTER, via="dcgm", host="a-pod", power_w=[70] * 9)
    with open_run(write_run(tmp_path / "run", gpu=rows)) as run:
        (line,) = build_page(run).power.lines
    assert (line.host, line.device, len(line.points)) == ("n0", "5", 9)


def test_energy_from_a_counter_that_is_seldom_refreshed_has_a_note(tmp_path):
    found = card(tmp_path, gpu(via="dcgm", energy_j=[1000] * 3 + [10_000] * 3))
    assert found.notes == ["energy_j is rough: its counter took 2 values in 6 samples"]


@pytest.mark.parametrize(("host", "cards"), [("n0", 2), ("n1", 4)])
def test_amd_cards_with_no_id_in_common_count_once_in_the_total(tmp_path, host, cards):
    rows = []
    for n in range(2):
        same = {"index": n, "power_w": [100] * 3}
        rows += gpu(via="amdgpu", uuid=f"0000:0{n}:00.0", **same)
        rows += gpu(via="amd_dme", uuid=f"{host}:{n}", host=host, source=EXPORTER, **same)
    report = report_of(tmp_path, gpu=rows)
    total = report.gpu_total
    assert (total.cards, total.mean_power_w, total.energy_j) == (cards, 100 * cards, 200 * cards)
    assert [found.via for found in report.gpus if found.notes] == [["amd_dme"]] * (4 - cards)
    with open_run(tmp_path / "run") as run:
        assert build_page(run).power.devices == cards


def test_all_prints_every_statistic_of_cards_and_partitions(tmp_path, cli):
    rows = gpu(power_w=[10, 30, 80]) + gpu(partition="3", util_pct=[1, 2, 6])
    out = " ".join(cli("report", write_run(tmp_path / "run", gpu=rows), "--all")[1].split())
    assert "GPU readings samples mean min p50 p99 max" in out
    assert "n0:0 power 3 40.0 W 10.0 W 30.0 W 80.0 W 80.0 W n0:0/3 util 3 3.0% 1.0% 2.0%" in out


def test_a_restarted_monitor_adds_to_the_first(tmp_path):
    rows = gpu(power_w=[100] * 3) + gpu(10, source=EXPORTER, power_w=[200] * 3)
    found = card(tmp_path, rows)
    assert (found.samples, found.power_w.mean, found.energy_j) == (6, 150, 600)


def test_ranks_are_joined_by_uuid_whatever_the_indices(tmp_path):
    rows = [
        row
        for index, uuid in enumerate(("GPU-c", "GPU-a", "GPU-b", "GPU-idle"))
        for row in gpu(index=index, uuid=uuid, power_w=[100])
    ]
    rows += gpu(index=0, uuid="GPU-c", partition="MIG-1", memory_used_bytes=[5])
    report = report_of(
        tmp_path,
        gpu=rows,
        spans=[span("gemm", 5, 0, device="GPU-a"), span("gemm", 5, 2, device="MIG-1")],
        collectives=[call(5, 1, device="GPU-b"), call(5, 3, device="GPU-a")],
    )
    ranks = {found.uuid: found.ranks for found in report.gpus}
    assert ranks == {"GPU-a": [0, 3], "GPU-b": [1], "GPU-c": [2], "GPU-idle": []}
    assert report.gpus[0].partitions[0].ranks == [2]


@pytest.mark.parametrize("uuid", ["0000:03:00.0", None])
def test_cards_without_a_real_uuid_stay_apart_by_host(tmp_path, uuid):
    rows = gpu(uuid=uuid, power_w=[100]) + gpu(uuid=uuid, host="n1", source=EXPORTER, power_w=[50])
    assert report_of(tmp_path, gpu=rows).gpu_total.mean_power_w == 150


def test_constant_zero_power_is_flagged_and_not_averaged(tmp_path):
    found = card(tmp_path, gpu(power_w=[0] * 5))
    assert (found.power_w, found.energy_j) == (None, None)
    assert "always 0" in found.notes[0]


def test_a_field_that_vanishes_goes_stale(tmp_path):
    found = card(tmp_path, gpu(power_w=[100] * 5 + [None] * 20, util_pct=50))
    assert (found.power_w.samples, found.energy_j) == (5, 400)
    assert found.notes == ["power_w is stale: it stopped 20 s before the last sample"]


def nic(seconds, rx, source=MONITOR, **more):
    where = {"source": source, "host": "n0", "interface": "eth0", "time_ns": T0 + seconds * S}
    return where | {"rx_bytes_per_s": rx, "link_bytes_per_s": 1000, **more}


def test_a_nics_mean_is_over_time_without_its_gaps_or_a_second_monitor(tmp_path):
    rows = [nic(0, None), nic(1, 800), nic(4, 0), nic(9, None), nic(2, 500, EXPORTER)]
    (found,) = report_of(tmp_path, nic=rows).nics
    assert (found.rx_mean_bytes_per_s, found.rx_peak_bytes_per_s) == (200, 800)
    assert (found.tx_mean_bytes_per_s, found.above_link_speed) == (None, False)


def test_idle_interfaces_are_listed_only_on_request(tmp_path, cli):
    idle = [nic(0, 0), nic(1, 300)]
    assert "NICs" not in cli("report", write_run(tmp_path / "idle", nic=idle))[1]
    run = write_run(tmp_path / "busy", nic=[*idle, nic(0, 10**9, interface="ib0")])
    out = cli("report", run)[1]
    assert "n0:ib0" in out and "n0:eth0" not in out and "1 more interface" in out
    assert "n0:eth0" in cli("report", run, "--all")[1]


def test_a_rate_above_the_links_speed_is_flagged(tmp_path):
    assert report_of(tmp_path, nic=[nic(0, None), nic(1, 3900)]).nics[0].above_link_speed


def test_a_virtual_interface_may_be_faster_than_it_states(tmp_path):
    rows = [nic(0, None, kind="virtual"), nic(1, 3900, kind="virtual")]
    assert not report_of(tmp_path, nic=rows).nics[0].above_link_speed
