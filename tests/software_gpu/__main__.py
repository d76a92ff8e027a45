"""Runs a command on one software GPU: python -m tests.software_gpu [options] -- COMMAND...

Use the Python whose NVIDIA wheels the command will load. A call that was refused fails the command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.software_gpu.build import built_in
from tests.software_gpu.machine import Card, Machine, refusals

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--capability", default=Card.capability)
parser.add_argument("--memory-mib", type=int, default=Card.memory_mib)
parser.add_argument("--multiprocessors", type=int, default=Card.multiprocessors)
parser.add_argument("--compiles-only", action="store_true")
parser.add_argument("command", nargs="+")
options = parser.parse_args()

card = Card("Software GPU", options.capability, options.memory_mib, options.multiprocessors)
machine = Machine((card,), computes=True, compiles_only=options.compiles_only)
cache = Path(__file__).parents[2] / ".pytest_cache/d/software-gpu"
cache.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as folder:
    ledger = Path(folder, "ledger")
    variables = machine.variables(built_in(cache), ledger)
    status = subprocess.call(options.command, env=os.environ | variables)
    refused = list(dict.fromkeys(refusals(ledger)))
for refusal in refused:
    print(f"software GPU refused {refusal}", file=sys.stderr)
sys.exit(status or len(refused))
