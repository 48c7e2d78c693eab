import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfdata import Channel, TFDataError
from tfdata.core.threads import ordered_map


def test_many_writers_and_readers_pass_each_record_once():
    channel = Channel(capacity=2)
    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(list, channel) for _ in range(3)]
        for writer in [pool.submit(channel.write_all, range(first, 600, 3)) for first in range(3)]:
            writer.result()
        channel.close()
    assert sorted(n for reader in readers for n in reader.result()) == list(range(600))


def test_a_full_channel_makes_its_writer_wait_until_it_is_closed():
    channel = Channel(capacity=2)
    channel.write_all([1, 2])
    with ThreadPoolExecutor(1) as pool:
        third = pool.submit(channel.write, 3)
        channel.close()
        with pytest.raises(TFDataError, match="closed"):
            third.result()
    assert list(channel) == [1, 2]


def test_a_dead_producer_never_looks_like_the_end():
    with pytest.raises(OSError), Channel() as channel:
        channel.write(1)
        raise OSError("gone")
    assert channel.read() == 1
    with pytest.raises(OSError, match="gone"):
        channel.read()


def test_parallel_work_keeps_its_order_when_a_later_item_finishes_first():
    second_done = threading.Event()

    def work(number):
        second_done.wait() if number == 0 else second_done.set()
        return number

    assert list(ordered_map(work, iter(range(9)), workers=2, ahead=4)) == list(range(9))
