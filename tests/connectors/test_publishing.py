"""The publisher against a real server, with an outlet that keeps what it is given."""

import threading
from contextlib import contextmanager

from tests.brokers import wait_for
from tests.connectors.plant import MODEL, START
from trellisd.connectors.publishing import Publisher
from trellisd.connectors.running import Bridge, BrokerAway


class Outlet:
    def __init__(self, failures=0):
        self.events, self.failures, self.has_states = [], failures, False

    def publish(self, events):
        if events and self.failures:
            self.failures -= 1
            raise BrokerAway("The broker is away.")
        self.events += events

    def finish_states(self):
        self.has_states = True

    def close(self):
        pass


@contextmanager
def publishing(client, fleet, outlet):
    bridge = Bridge()
    publisher = Publisher(bridge, client, fleet, "out", "me", lambda: outlet)
    (thread := threading.Thread(target=bridge.run, args=[publisher.run])).start()
    try:
        wait_for(lambda: outlet.has_states)
        yield outlet.events
    finally:
        bridge.stopping.set()
        thread.join()


def switch(client, fleet, device, steps):
    client.send_rows(
        fleet, [{"device": device, "time": START + n, "flow": n % 2 * 6} for n in steps]
    )


def test_a_restart_goes_on_from_the_cursor_and_repeats_only_the_states(client, fleet):
    switch(client, fleet, "a", range(3))
    switch(client, fleet, "b", range(3))
    with publishing(client, fleet, Outlet(failures=1)) as first:
        before = list(client.events(fleet))
        assert first == before
    switch(client, fleet, "a", range(3, 5))
    with publishing(client, fleet, Outlet()) as second:
        assert second == [*client.events(fleet, after=before[-1]["id"]), before[-1]]


def test_states_outlast_the_events_that_are_kept(client, fleet, caplog):
    switch(client, fleet, "a", range(1))
    with publishing(client, fleet, Outlet()):
        pass
    switch(client, fleet, "a", range(1, 4))
    client.put_fleet(fleet, MODEL, lag=0, keep_days=1e-9)
    wait_for(lambda: not client.list_events(fleet)["events"])
    client.put_fleet(fleet, MODEL, lag=0)
    with publishing(client, fleet, Outlet()) as events:
        made_anew = [(event["id"], event["state_id"], event["time"]) for event in events]
        assert made_anew == [(None, "running", START + 3)]
        switch(client, fleet, "a", [4])
        wait_for(lambda: events[-1]["state_id"] == "off")
    assert "oldest event" in caplog.text
