import sys

from tokshard.cli import main

sys.exit(main())
