import sys

from evenflame._cli.main import main

sys.exit(main())
