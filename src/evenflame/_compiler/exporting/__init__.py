"""The module paths that pickles of exported programs from release 1 name. The code is in `export`."""
