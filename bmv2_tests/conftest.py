import tempfile
from pathlib import Path

import pytest

from bmv2_tests.leases import FIXED_ENTRIES, InstalledLease, entries_of, make_lease
from bmv2_tests.rig import running_rig
from netfold_controller.switches.p4c import load_program


@pytest.fixture(scope="module")
def sockets_folder():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        yield Path(folder)


@pytest.fixture(scope="module", params=["embedded", "bmv2", "embedded-tofino", "bmv2-tofino"])
def rig(request, sockets_folder):
    """Runs each switch with each target's program. For Tofino, BMv2 has the narrow build."""
    kind, _, target = request.param.partition("-")
    program = load_program(None, sockets_folder, target or "v1model", kind)
    with running_rig(kind, program, sockets_folder) as running:
        running.call(running.connection.insert(FIXED_ENTRIES))
        yield running


@pytest.fixture
def grant(rig):
    """Installs a lease until the test ends, or until `grant.revoke`. No register is cleared."""
    installed = []

    def entries(tenant):
        return entries_of(tenant.lease, rig.limits, rig.grows_packets)

    def install(cells=1, **options):
        """A block has `cells` cells, or the program's maximum if that is fewer."""
        lease = make_lease(cells=min(cells, rig.limits.max_cells), **options)
        installed.append(tenant := InstalledLease(rig, lease))
        rig.call(rig.connection.insert(entries(tenant)))
        return tenant

    def revoke(tenant):
        installed.remove(tenant)
        rig.call(rig.connection.delete(entries(tenant)))

    install.revoke = revoke
    yield install
    for tenant in installed.copy():
        revoke(tenant)
