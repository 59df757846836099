import platform
import subprocess
import sys

import pytest

PROBE = """
import resource, jaxstyle

def faults():
    bytearray(64 << 20)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(64 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

from jaxstyle.memory import get_tile_bytes
print(faults(), get_tile_bytes(min_bytes=1), get_tile_bytes(min_bytes=33 << 20))
jaxstyle.keep_freed_memory()
print(faults(), get_tile_bytes(min_bytes=1))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a setting of glibc")
def test_tiles_outgrow_glibcs_limit_only_if_freed_memory_is_kept_or_they_must():
    printed = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, check=True).stdout
    faults, tile, tile_that_faults_anyway, faults_kept, tile_kept = map(int, printed.split())
    assert faults_kept < 8 < faults and tile < 32 << 20 < tile_kept == tile_that_faults_anyway
