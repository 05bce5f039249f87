"""`make bench`, or `make bench JOBS="small objects"`. It prints the tables of docs/performance.md."""

import sys

from benchmarks import daily, deploys, gateway, noisy_neighbour, service, sync, tables, trail

GROUPS = {
    "small": daily.small,
    "medium": deploys.medium,
    "large": deploys.large,
    "state-in-s3": deploys.state_in_s3,
    "objects": sync.beside_peers,
    "many-objects": sync.at_ten_times,
    "trail": trail.trail,
    "service": service.service,
    "gateway": gateway.gateway,
    "noisy-neighbour": noisy_neighbour.run_noisy_neighbour,
}

names = sys.argv[1:] or list(GROUPS)
if unknown := set(names) - GROUPS.keys():
    sys.exit(f"There is no group {min(unknown)!r}. Choose from: {' '.join(GROUPS)}")
try:
    for name in names:
        GROUPS[name]()
finally:
    tables.print_all()
