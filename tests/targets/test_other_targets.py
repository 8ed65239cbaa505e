"""Every kernel that the operator table reaches, built for each other target, against this process's bits."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest

import evenflame as ef
from evenflame._codegen.jit import PASSES
from evenflame._codegen.llvm_backend import optimized, target_machine
from evenflame._codegen.runtime import LIBC_IMPORTS
from evenflame._codegen.standalone import standalone_object
from evenflame._codegen.targets import NEON, WITH_BYTE_DOT, host_target, supported_targets
from tests.other_cpu import OTHER_ARCHITECTURE, build
from tests.table import CASES, integers, weight_only
from tests.targets.calls import calls_of

TARGETS = [OTHER_ARCHITECTURE, *(target for target in supported_targets() if target.name != host_target().name)]
INTEGER_TARGETS = [*supported_targets(), OTHER_ARCHITECTURE, *[WITH_BYTE_DOT["neon"]] * (OTHER_ARCHITECTURE is NEON)]
PARTS = 4


def calls_with_new_kernels(cases, target, every_call=False):
    seen = set()
    for case in cases:
        for call in calls_of(case.name, lambda case=case: case.outputs_and_gradients(ef, case.tensors(ef))):
            plan = call.plan(target)
            if (new := {launch.call.code for launch in plan.launches} - seen) or every_call:
                seen |= new
                yield call, plan


def header(needs):
    declarations = "".join(f"Entry {name}, {name}_prepare;\n" for name in needs)
    rows = "".join(f"{{{name}_prepare, {name}, {', '.join(map(str, sizes))}}},\n" for name, sizes in needs.items())
    return f"{declarations}static const Plan plans[] = {{\n{rows}}};\n"


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_another_target_gives_the_same_bits(target, part, tmp_path):
    replay(CASES[len(CASES) * part // PARTS : len(CASES) * (part + 1) // PARTS], target, tmp_path)


@pytest.mark.parametrize("target", INTEGER_TARGETS, ids=lambda target: f"{target.name}-{target.byte_dot}")
def test_integer_kernels_give_the_same_bits_with_and_without_dot_products(target, tmp_path):
    replay([*integers.CASES, *weight_only.CASES], target, tmp_path, every_call=True)


def test_avx_vnni_is_used_where_avx512_is_missing():
    """No emulator runs it, so this checks only that it builds, and from AVX2's registers."""
    target = WITH_BYTE_DOT["avx2"]
    *_, (_, plan) = calls_with_new_kernels(integers.CASES[:1], target)
    source = plan.launches[-1].call.code.source(target)
    assembly = target_machine(target).emit_assembly(optimized(source, target, PASSES))
    assert "{vex}\tvpdpbusd" in assembly
    assert "zmm" not in assembly


def replay(cases, target, tmp_path, every_call=False):
    calls, plans = zip(*calls_with_new_kernels(cases, target, every_call), strict=True)
    code, needs = standalone_object({f"plan{at}": plan for at, plan in enumerate(plans)}, target)
    (tmp_path / "plans.o").write_bytes(code)
    (tmp_path / "plans.h").write_text(header(needs))
    shutil.copy(Path(__file__).with_name("replay.c"), tmp_path)
    command = build(target, tmp_path, "replay.c", "plans.o")

    # A call into libm or the compiler's own library would make the bits depend on it.
    undefined = subprocess.run(["nm", "-uj", "plans.o"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert set(undefined.stdout.split()) <= set(LIBC_IMPORTS)

    finished = subprocess.run(command, input=b"".join(call.packed() for call in calls), capture_output=True, check=True)
    results = io.BytesIO(finished.stdout)
    assert [call.name for call in calls if not call.matches(results)] == []
