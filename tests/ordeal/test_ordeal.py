"""A site under load goes through a seeded storm of faults, between two calm periods."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import pytest

from tests.harness.memory import raise_descriptor_limit
from tests.harness.programs import has_asan
from tests.ordeal import blockages, calm, schedule
from tests.ordeal.checker import Event
from tests.ordeal.fleet import DEVICE_COUNT, Fleet
from tests.ordeal.hosts import ADDRESSES, DEVICE_PORT, running_hosts

SEED = int(os.environ.get("OFFRAMP_SEED", "1"))
DURATION_S = int(os.environ.get("OFFRAMP_SECONDS", "60"))
CALM_S = min(DURATION_S / 8, 60)
STORM_S = DURATION_S - 2 * CALM_S
SHOWN_FINDINGS = 20


def storm(hosts, fleet, events):
    start_s, given_up = fleet.now_s(), threading.Event()

    def follow(target, faults):
        for fault in faults:
            if given_up.wait(start_s + fault.at_s - fleet.now_s()):
                return
            began_s = fleet.now_s()
            try:
                if target == schedule.DEVICES:
                    fleet.misbehave(fault)
                    time.sleep(fault.length_s)
                else:
                    getattr(hosts, fault.kind)(target, fault)
            finally:
                events.append(Event(fault.kind, target, began_s, fleet.now_s()))

    lanes = schedule.draw(SEED, STORM_S)
    fleet.is_stormy = True
    with ThreadPoolExecutor(len(lanes)) as threads:
        followers = [threads.submit(follow, *lane) for lane in lanes.items()]
        try:
            wait(followers, return_when=FIRST_EXCEPTION)
        finally:
            given_up.set()
    fleet.is_stormy = False
    for follower in followers:
        follower.result()


def listing(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items())) or "none"


def summary(hosts, checker, events):
    step = len(checker.findings) // SHOWN_FINDINGS + 1
    return [
        f"seed {SEED}, {DURATION_S} s, {DEVICE_COUNT} devices; logs are in {hosts.site}/hosts",
        f"faults: {listing(Counter(event.kind for event in events))}",
        f"packets dropped by lossy links: {hosts.dropped_packets.total()}",
        f"{checker.sent} requests: {listing(checker.outcomes)}",
        f"findings: {listing(Counter(finding.kind for finding in checker.findings))}",
        *(f"  {each.kind}: {each.text}" for each in checker.findings[::step]),
    ]


@pytest.mark.timeout(DURATION_S + 600)
def test_every_request_is_accounted_for_through_a_storm_of_faults(tmp_path, capsys):
    assert raise_descriptor_limit() > 2 * DEVICE_COUNT, "raise `ulimit -Hn`"
    events, blocked, ratios = [], [], []
    with running_hosts(tmp_path) as hosts:
        doors = {host: (ADDRESSES[host], DEVICE_PORT) for host in schedule.GATEWAYS}
        fleet = Fleet(hosts.site, doors, SEED)
        try:
            with fleet.running(), blockages.watching(hosts, fleet.now_s, blocked):
                try:
                    first = calm.measure(hosts, fleet, CALM_S)
                    storm(hosts, fleet, events)
                    last = calm.measure(hosts, fleet, CALM_S)
                    if not has_asan():  # which holds on to freed memory
                        ratios = calm.compare(first, last, schedule.spared(SEED))
                finally:
                    fleet.drain()
        finally:
            findings = fleet.checker.conclude(events, blocked)
            print(*sorted(events, key=lambda event: event.start_s), sep="\n")  # if it fails
            with capsys.disabled():
                print("", *summary(hosts, fleet.checker, events), *ratios, sep="\n")
    assert not findings[:SHOWN_FINDINGS]
    assert not hosts.unplanned_deaths()
    assert fleet.checker.outcomes.total() == fleet.checker.sent
    assert hosts.dropped_packets.total() or all(event.kind != "loss" for event in events)
