import tempfile
from pathlib import Path

import pytest

from bmv2_tests.rig import running_rig
from bmv2_tests.tenants import FIXED_ENTRIES, Tenant, entries_of, make_lease
from netfold_controller.switches.program import Program


@pytest.fixture(scope="module")
def sockets_folder():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        yield Path(folder)


@pytest.fixture(scope="module", params=["embedded", "bmv2"])
def rig(request, sockets_folder):
    with running_rig(request.param, Program.shipped(), sockets_folder) as running:
        running.call(running.connection.insert(FIXED_ENTRIES))
        yield running


@pytest.fixture
def grant(rig):
    """Installs a lease until the test ends, or until `grant.revoke`. The registers stay dirty."""
    held = []

    def install(**options):
        held.append(tenant := Tenant(rig, make_lease(**options)))
        rig.call(rig.connection.insert(entries_of(tenant.lease)))
        return tenant

    def revoke(tenant):
        held.remove(tenant)
        rig.call(rig.connection.delete(entries_of(tenant.lease)))

    install.revoke = revoke
    yield install
    for tenant in held.copy():
        revoke(tenant)
