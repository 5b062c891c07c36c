"""`python -m stgraph`, which is also how `torchrun` starts the command line."""

import sys

from stgraph.cli import main

sys.exit(main())
