"""`python -m bayesqa`, which is also what `torchrun -m bayesqa` starts."""

import sys

from bayesqa.cli import main

sys.exit(main())
