"""Runs a command and reports its peak memory.

A child's peak starts at the size of the process that forks it, so that process must be small.
"""

import resource
import subprocess
import sys

status = subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"Peak {peak if sys.platform == 'darwin' else peak * 1024} bytes", file=sys.stderr)
sys.exit(status)
