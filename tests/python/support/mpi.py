"""Builds MPI programs, and starts them on this machine's loopback."""

import os
import shutil

import pytest

from support.toolchain import call

# Ranks yield while they wait, since there may be fewer cores than ranks.
_OPEN_MPI = (
    "--allow-run-as-root --oversubscribe --bind-to none --host 127.0.0.1 --mca pml ob1"
    " --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca osc sm,pt2pt"
    " --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"
)


def hooks(build):
    """The hooks for Open MPI. Skips the test where they or Open MPI are missing."""
    library = build / "lib" / "librankscope_mpi_for_libmpi.so.40"
    if not (shutil.which("mpirun.openmpi") and library.exists()):
        pytest.skip("Open MPI is not installed, or was not when this was built")
    return library


def mpirun(ranks, *command):
    return ["mpirun.openmpi", *_OPEN_MPI.split(), "-n", str(ranks), *map(str, command)]


def compile_c(source, output, *flags):
    call("mpicc.openmpi", "-O1", "-Wall", "-Werror", "-pthread", *flags, source, "-o", output)
    return output


def path_with(build):
    """A PATH on which `--capture` finds this build's libraries."""
    return f"{build / 'bin'}:{os.environ['PATH']}"


def lammps_input(cells, steps):
    """A Lennard-Jones fluid of 4 * cells**3 atoms."""
    return f"""
units lj
lattice fcc 0.8442
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 2.0 12345 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 20 delay 0 check no
fix 1 all nve
thermo 50
run {steps}
"""


def hpcc_input(order):
    """One matrix on a 2 by 2 grid. HPC Challenge reads the first word of each line."""
    linpack = f"x x HPL.out 8 1 {order} 1 40 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8"
    return "".join(f"{word}\n" for word in f"{linpack} x 0 0 0 0".split())
