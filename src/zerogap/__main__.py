"""`python -m zerogap`: the same as the `zerogap` command."""

import sys

from zerogap.cli import main

sys.exit(main())
