import sys

from edgeship.cli.main import main

sys.exit(main())
