"""`python -m evenflame._cli.warming TARGETS (-m module | -- script) arguments`."""

import sys

from evenflame._cli.warming.recording import Recorder
from evenflame._codegen import cache
from evenflame._codegen.targets import TARGETS
from evenflame._tracing.programs import run_program


def main(targets: str, kind: str, program: str, *arguments: str) -> None:
    recorder = Recorder()
    try:
        run_program(kind, program, arguments)
    except SystemExit as end:
        if end.code:
            raise
    for name in targets.split(","):
        count = recorder.generate(TARGETS[name])
        print(f"evenflame warm: {count} kernels for {name} are in {cache.cache_folder()}", file=sys.stderr)
    cache.share_with_all_users()


main(*sys.argv[1:])
