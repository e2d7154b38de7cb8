from rankscope.collect.collector import Collector
from rankscope.collect.message_files import import_message_file
from rankscope.store.writer import RunWriter
from support.collecting import query, status_of
from support.wire import Publisher, goodbye, heartbeat, message_file, steps

WHOLE = [heartbeat(), steps(1), steps(2), steps(3), goodbye(4)]


def import_bytes(out, data):
    path = out.parent / "source.rankscope"
    path.write_bytes(data)
    with RunWriter(out, sync=False) as writer:
        return import_message_file(writer, path)


def accounts(out):
    [source] = status_of(out).sources
    return source.state, source.recorded, source.stored, source.elsewhere, source.unconfirmed


def assert_whole(out):
    assert accounts(out) == ("closed", 30, 30, 0, 0)
    assert query(out, "SELECT count(*), count(DISTINCT step) FROM spans") == [(30, 30)]


def test_importing_twice_adds_nothing(out):
    assert import_bytes(out, message_file(WHOLE)) == (30, [])
    assert import_bytes(out, message_file(WHOLE)) == (0, [])
    assert_whole(out)


def test_what_arrived_live_is_not_added_again(out):
    with Collector(out) as collector, Publisher(collector.endpoint) as publisher:
        publisher.send(heartbeat(), steps(1), steps(2))
        publisher.wait_for_ack(2)
    assert import_bytes(out, message_file([heartbeat(oldest=2), *WHOLE[2:]])) == (10, [])
    assert_whole(out)


def test_batches_that_were_elsewhere_can_be_imported_later(out):
    import_bytes(out, message_file([heartbeat(oldest=3), *WHOLE[3:]]))
    assert accounts(out) == ("closed", 30, 10, 20, 0)
    assert import_bytes(out, message_file(WHOLE)) == (20, [])
    assert_whole(out)


def test_a_file_cut_short_gives_its_whole_batches_and_a_silent_source(out):
    added, [problem] = import_bytes(out, message_file(WHOLE[:4])[:-5])
    assert added == 20
    assert "source.rankscope" in problem and "cut short" in problem
    assert accounts(out) == ("silent", 20, 20, 0, 0)
    assert import_bytes(out, message_file(WHOLE)) == (10, [])
    assert_whole(out)


def test_a_damaged_batch_stays_unconfirmed_until_a_good_copy_is_imported(out):
    damaged = message_file(WHOLE).replace(b'"seq": 2', b'"seq": 9')
    for expected in (20, 0):
        added, [problem] = import_bytes(out, damaged)
        assert added == expected
        assert "fails its checksum" in problem
    assert accounts(out) == ("closed", 30, 20, 0, 10)
    assert status_of(out).rejected_messages == 1
    assert import_bytes(out, message_file(WHOLE)) == (10, [])
    assert_whole(out)


def test_a_heartbeat_after_a_damaged_batch_does_not_call_it_elsewhere(out):
    data = message_file([*WHOLE[:3], heartbeat(oldest=3), *WHOLE[3:]])
    import_bytes(out, data.replace(b'"seq": 2', b'"seq": 9'))
    assert accounts(out) == ("closed", 30, 20, 0, 10)


def test_claims_that_add_up_beyond_64_bits_do_not_stop_other_sources(out):
    faulty = "f" * 16
    claims = [steps(seq, faulty, rows=2**62 - 100) for seq in (1, 2, 3)]
    added, [problem] = import_bytes(out, message_file([heartbeat(source=faulty), *claims, *WHOLE]))
    assert added == 30 and "3 such" in problem
    assert query(out, "SELECT stored, dropped FROM sources ORDER BY 1") == [(0, 2**63 - 1), (30, 0)]


def test_a_source_with_no_readable_heartbeat_has_no_time_of_last_hearing(out):
    assert import_bytes(out, message_file([steps(1)])) == (10, [])
    assert status_of(out).sources[0].last_heard_ns is None
