"""Random concurrent writes and offset scans through two gateways, checked against a model of each note."""

import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.support.gateway import NO_RATE_LIMIT, PAGE_SIZE, ScanError, path_of, read_scan_page
from tests.support.tiers import first_few_always

WRITER_COUNT = 3
IDS_PER_WRITER = 260
SCANNER_COUNT = 3
SCANS_PER_SCANNER = 12


@dataclass
class Write:
    """One write of an id. It took effect between the two times. `note` is None for a delete."""

    start_time: float
    end_time: float
    note: dict | None


class Writer:
    """It alone writes its ids, so its model predicts every response. Some ids are prefixes of others."""

    def __init__(self, index, seed, clients):
        self.random = random.Random(f"{seed} writer {index}")
        self.clients = clients
        self.ids = [
            f"writer{index}-{number // 2:04}{'-long' * (number % 2)}" for number in range(IDS_PER_WRITER)
        ]
        self.history = defaultdict(list)
        self.last_versions = Counter()

    def get_note(self, note_id):
        return self.history[note_id][-1].note if self.history[note_id] else None

    def write(self, note_id, method):
        current = self.get_note(note_id)
        fields = {
            "title": note_id,
            "content": str(self.random.random()),
            "archived": self.random.random() < 0.2,
        }
        headers = {"Idempotency-Key": str(self.random.random())}
        is_stale = self.last_versions[note_id] > 1 and self.random.random() < 0.1
        if is_stale:
            headers["If-Match"] = str(self.last_versions[note_id] - 1)
        request = ("/v1/notes", fields | {"id": note_id}) if method == "POST" else (path_of(note_id), fields)
        start_time = time.monotonic()
        response = self.random.choice(self.clients).request(method, *request, headers)
        end_time = time.monotonic()
        if is_stale or (current is None and method != "POST"):
            assert response.status == (409 if current else 404)
            return
        assert response.status == {"POST": 201, "PATCH": 200, "DELETE": 204}[method], response.data
        if self.random.random() < 0.1:
            assert self.random.choice(self.clients).request(method, *request, headers).data == response.data
        note = None if method == "DELETE" else response.json()
        if note:
            self.last_versions[note_id] += 1
            assert note.items() >= (fields | {"id": note_id, "version": self.last_versions[note_id]}).items()
        self.history[note_id].append(Write(start_time, end_time, note))

    def write_until(self, stop_event):
        while not stop_event.wait(self.random.uniform(0, 0.02)):
            self.write(self.random.choice(self.ids), self.random.choice(["POST"] * 3 + ["PATCH", "DELETE"]))


def run_scans(seed, clients):
    """Return the start time, end time and notes of each scan that completed."""
    generator = random.Random(seed)
    scans = []
    for _ in range(SCANS_PER_SCANNER):
        start_time, notes = time.monotonic(), []
        try:
            while len(page := read_scan_page(generator.choice(clients), len(notes))) == PAGE_SIZE:
                notes += page
                time.sleep(generator.uniform(0, 0.02))
        except ScanError as error:
            assert str(error) == "429 listing_conflict"
        else:
            scans.append((start_time, time.monotonic(), notes + page))
    return scans


def list_possible_states(writes, start_time, end_time):
    """Return each state that a note may have had between the two times, with None for absent."""
    earlier = [write.note for write in writes if write.end_time < start_time]
    overlapping = [
        write.note for write in writes if write.end_time >= start_time and write.start_time <= end_time
    ]
    return [earlier[-1] if earlier else None, *overlapping]


@pytest.mark.own_org(limits=NO_RATE_LIMIT)
@pytest.mark.parametrize("seed", first_few_always(range(10), 1))
def test_scans_beside_writers_repeat_omit_and_change_no_note(customer, second_gateway, seed):
    clients = [customer, customer.with_gateway(second_gateway)]
    writers = [Writer(index, seed, clients) for index in range(WRITER_COUNT)]
    stop_event = threading.Event()
    with ThreadPoolExecutor(WRITER_COUNT + SCANNER_COUNT) as executor:
        list(executor.map(lambda writer: [writer.write(one, "POST") for one in writer.ids[20:]], writers))
        writing = [executor.submit(writer.write_until, stop_event) for writer in writers]
        scanning = [
            executor.submit(run_scans, f"{seed} scanner {index}", clients) for index in range(SCANNER_COUNT)
        ]
        try:
            scans = [scan for future in scanning for scan in future.result()]
        finally:
            stop_event.set()
        for future in writing:
            future.result()

    assert len(scans) >= 0.9 * SCANNER_COUNT * SCANS_PER_SCANNER
    history = {note_id: writer.history[note_id] for writer in writers for note_id in writer.ids}
    assert any(write.note is None for writes in history.values() for write in writes)
    for start_time, end_time, notes in [*scans, run_scans(seed, clients)[0]]:
        by_id = {note["id"]: note for note in notes}
        assert len(by_id) == len(notes)
        assert by_id.keys() <= history.keys()
        for note_id, writes in history.items():
            assert by_id.get(note_id) in list_possible_states(writes, start_time, end_time), note_id
