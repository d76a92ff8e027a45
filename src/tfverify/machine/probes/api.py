"""The probes as a parent calls them, without loading a library. See worker/api.py."""

from typing import TYPE_CHECKING

from tfverify.child.remote_name import Name

if TYPE_CHECKING:
    from tfverify.machine.probes import c_api, cuda, interpreter, library, limits, nvml, watch
else:
    __getattr__ = Name("tfverify.machine.probes").__getattr__
