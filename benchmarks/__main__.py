"""Times jaxstyle beside its peers, and rewrites the tables in docs/benchmarks.md. Linux only."""

import argparse
import os
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need GPU memory too

import jax

from benchmarks import networks
from benchmarks.harness import ROOT, format_table
from jaxstyle.models.precision import get_compute_dtype

# Section NAME is the function measure_NAME, whose docstring is its table's caption.
# Each module is imported only for its own sections, so a machine needs only their libraries.
_SECTIONS_BY_MODULE = {
    "networks": ["lite", "vgg", "vgg_memory_kept", "ctdp", "operation", "levels"],
    "refinement": ["refinement", "refinement_sizes", "refinement_commands"],
    "training": ["adain_step", "training_steps", "ctdp_quick"],
    "export": ["export", "export_refined"],
    "interfaces": ["commands", "controls"],
    "studio": ["studio", "api"],
    "scale": ["large", "folders", "many_sizes"],
    "video": ["footage", "flicker", "slip", "video_memory"],
}
SECTIONS = {name: module for module, names in _SECTIONS_BY_MODULE.items() for name in names}


def describe_hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)|$", cpuinfo)[1] or "CPU"
    name += "".join(
        f" (family {a}, model {b})" for a, b in re.findall(r"family\s*: (\d+)\nmodel\s*: (\d+)", cpuinfo)[:1]
    )
    vectors = " with AVX-512" if "avx512f" in cpuinfo else " with AVX2" if "avx2" in cpuinfo else ""
    vectors += " and bfloat16" if "avx512_bf16" in cpuinfo else ""
    gpu = f"{jax.devices()[0].device_kind}, " if networks.ON_GPU else ""
    core_count = len(os.sched_getaffinity(0))
    libraries = {"JAX": "jax", "PyTorch": "torch"}
    libraries |= {} if networks.ON_GPU else {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
    versions = ", ".join(f"{name} {version(package)}" for name, package in libraries.items())
    return f"{gpu}{core_count} cores of {name}{vectors}; {versions}."


def replace_table(document: str, name: str, text: str) -> str:
    """Replaces this device's and dtype's table of section `name`, or inserts it before the section's others."""
    marker = f"<!-- {name} {'gpu' if networks.ON_GPU else f'cpu {get_compute_dtype(None)}'} -->"
    if marker not in document:
        empty, other = f"{marker}\n<!-- end -->\n", f"<!-- {name} "
        document = document.replace(other, f"{empty}\n{other}", 1) if other in document else f"{document}\n{empty}"
    before, rest = document.split(marker)
    return f"{before}{marker}\n{text}\n{rest[rest.index('<!-- end -->') :]}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"by default all: {' '.join(SECTIONS)}")
parser.add_argument("--sizes", nargs="+", choices=networks.SIZES, help="only print, and only for these sizes")
flags = parser.parse_args()
document_path = ROOT / "docs" / "benchmarks.md"
for name in flags.sections or SECTIONS:
    section = getattr(import_module(f"benchmarks.{SECTIONS[name]}"), f"measure_{name}")
    rows = list(section(flags.sizes or list(networks.SIZES)))
    text = f"{section.__doc__} {describe_hardware()}\n\n{format_table(rows)}"
    print(f"\n{text}", flush=True)
    if not flags.sizes:
        document_path.write_text(replace_table(document_path.read_text(), name, text))
