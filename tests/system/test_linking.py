"""Our own linker and feature test, each against LLVM's."""

import ctypes

import pytest

from evenflame._codegen import cpu_features, elf, jit
from evenflame._codegen.targets import AVX2, AVX512, NEON, WITH_BYTE_DOT, host_target
from tests.processes import output_of

needs_glibc_on_x86 = pytest.mark.skipif(not cpu_features.features_from_glibc(), reason="LLVM is always loaded here")

WORK = """
    x = ef.arange(4096.0).reshape(64, 64) / 4096
    print(ef.digest([(x @ x).softmax(1).erf().sum(0) for _ in range(50)]))
"""

READS_A_CONSTANT_AND_TWO_IMPORTS = """
    @table = private constant [3 x i64] [i64 10, i64 20, i64 30], align 64
    @outside = external global i64
    declare i64 @labs(i64)
    define i64 @entry(i64 %negated) "no-builtins" {
        %at = call i64 @labs(i64 %negated)
        %place = getelementptr i64, ptr @table, i64 %at
        %own = load i64, ptr %place
        %other = load i64, ptr @outside
        %sum = add i64 %own, %other
        ret i64 %sum
    }
"""

COUNTS_ITS_CALLS = """
    @count = internal global i64 5
    define i64 @entry(i64 %step) {
        %old = atomicrmw add ptr @count, i64 %step seq_cst
        ret i64 %old
    }
"""


def loaded(source, imports):
    (address,) = jit.load(f'target triple = "{host_target().triple}"{source}', host_target(), ["entry"], imports)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)


def test_code_reaches_its_constants_and_imports():
    outside, labs = ctypes.c_int64(7), ctypes.cast(ctypes.CDLL(None).labs, ctypes.c_void_p).value
    entry = loaded(READS_A_CONSTANT_AND_TWO_IMPORTS, {"outside": ctypes.addressof(outside), "labs": labs})
    assert [entry(-at) for at in range(3)] == [17, 27, 37]


def test_an_object_with_variables_is_linked_too():
    entry = loaded(COUNTS_ITS_CALLS, {})
    assert [entry(2), entry(2)] == [5, 7]


def test_a_missing_import_is_an_error():
    with pytest.raises(RuntimeError):
        loaded(READS_A_CONSTANT_AND_TWO_IMPORTS.replace("outside", "nowhere"), {})


def test_code_for_arm_is_left_to_llvm():
    source = f'target triple = "{NEON.triple}"\ndefine i64 @entry() {{ ret i64 1 }}'
    assert elf.link(jit.object_code(source, NEON), ["entry"], {}) is None


def test_both_linkers_give_the_same_results():
    only_llvm = "    from evenflame._codegen import elf\n    elf.link = lambda *arguments: None"
    assert output_of(only_llvm + WORK) == output_of(WORK)


@needs_glibc_on_x86
def test_a_process_whose_code_is_cached_does_not_load_llvm(tmp_path):
    source = WORK + "    import sys\n    print('llvmlite.binding' in sys.modules)"
    digest, was_loaded = output_of(source, EVENFLAME_CACHE_DIR=tmp_path).split()
    assert was_loaded == "True"
    assert output_of(source, EVENFLAME_CACHE_DIR=tmp_path).split() == [digest, "False"]


@needs_glibc_on_x86
def test_glibc_and_llvm_find_the_same_features():
    used = {*AVX512.features, *(WITH_BYTE_DOT[target.name].byte_dot for target in (AVX2, AVX512))}
    assert cpu_features.features_from_glibc() == cpu_features.features_from_llvm() & used
