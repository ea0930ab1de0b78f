"""Count the incidents that simulated flights give: python -m benchmarks.incidents [--flights N] [--seed S]"""

import argparse
import math
from collections import Counter
from contextlib import closing
from typing import NamedTuple

import numpy as np

from benchmarks.flights import START_S, random_scene
from drone_edge.centre import geodesy
from drone_edge.centre.console.announcer import Announcer
from drone_edge.centre.console.history import History
from drone_edge.centre.console.incident_manager import IncidentManager


class Outcome(NamedTuple):
    """What the console made of one flight, of one drone or of two."""

    is_seen: bool  # by any camera
    is_right: bool  # each drone that was seen has one incident, which holds all of its tracks and no other's
    has_ghost: bool  # a fix was made from the tracks of two drones
    had_extra_card: bool  # an incident was opened, and later merged into another
    has_fix: bool
    velocity_errors_m_s: list[float]


def fly(seed: int, drones: int) -> Outcome:
    """Pass a random flight's messages through the console's own incident manager and history."""
    flights, messages = random_scene(seed, drones)
    fixes = set()
    merges = 0
    with closing(History(None)) as history:
        manager = IncidentManager(history, [], Announcer(history))
        for time_s, message in messages:
            merges += len(manager.process([message], START_S + time_s).merged)
            fixes.update(manager.fixes.get("site", []))
        pairs = set(map(tuple, history.db.execute("SELECT substr(track_id, 1, 1), incident FROM tracks")))
    ghosts = {fix for fix in fixes if len({key.track_id[0] for key in fix.tracks}) > 1}
    errors_m_s = []
    for fix in fixes - ghosts:
        if fix.speed_m_s is not None and fix.course_deg is not None:
            flight = flights[int(fix.tracks[0].track_id[0])]
            true = flight.at(fix.time_s - START_S + 0.5) - flight.at(fix.time_s - START_S - 0.5)
            errors_m_s.append(math.dist(true[:2], fix.speed_m_s * geodesy.enu_direction(fix.course_deg, 0)[:2]))
    is_right = len(pairs) == len({drone for drone, _ in pairs}) == len({incident for _, incident in pairs})
    return Outcome(bool(pairs), is_right, bool(ghosts), bool(merges), bool(fixes), errors_m_s)


def fly_many(count: int, seed: int) -> dict[int, list[Outcome]]:
    """Return the outcomes of `count` flights that some camera sees, by their drones. A quarter have two."""
    outcomes: dict[int, list[Outcome]] = {1: [], 2: []}
    seeds = iter(np.random.SeedSequence(seed).generate_state(2 * count).tolist())
    for drones, wanted in Counter(2 if index % 4 == 0 else 1 for index in range(count)).items():
        while len(outcomes[drones]) < wanted:
            if (outcome := fly(next(seeds), drones)).is_seen:
                outcomes[drones].append(outcome)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    outcomes = fly_many(options.flights, options.seed)
    print("| Flights | One incident for each drone | A ghost fix | A second card for a while | A fix |")
    print("|---|---|---|---|---|")
    everything = outcomes[1] + outcomes[2]
    for name, rows in ("of one drone", outcomes[1]), ("of two drones", outcomes[2]), ("in all", everything):
        fractions = np.mean([row[1:5] for row in rows], axis=0)
        print(f"| {len(rows)} {name} |", " | ".join(f"{fraction:.1%}" for fraction in fractions), "|")
    errors_m_s = [error for row in everything for error in row.velocity_errors_m_s]
    print("velocity error: median {:.1f} m/s, p95 {:.1f} m/s".format(*np.percentile(errors_m_s, [50, 95])))


if __name__ == "__main__":
    main()
