"""First on the path of child processes, so that importing `torch` turns the alias on there too."""

import sys

from evenflame.compat import install

del sys.modules[__name__]
install()
