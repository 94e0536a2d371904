from tests.harness.certificates import pem  # noqa: F401
from tests.harness.jobs import _shared_service, service  # noqa: F401
