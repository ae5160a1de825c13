"""An old name, until `service/http/endpoint.py` takes it from `service/limits.py`."""

from trellisd.service.limits import QUICK_WORK as QUICK_WORK
