"""What the build leaves out on a machine that lacks a tool. Nothing here compiles a kernel."""

import os
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fakes its tools in sh")


def configure(folder, *definitions, **environment):
    """CMake's exit status, its words on one line, and the modules that it would build."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    python = [f"Python_EXECUTABLE={sys.executable}", f"pybind11_DIR={pybind11.get_cmake_dir()}"]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja"]
        + [f"-D{definition}" for definition in (*python, *definitions)],
        env=os.environ | {"PATH": path, "STGRAPH_CUDA": "AUTO"} | environment,
        capture_output=True,
        text=True,
    )
    plan = "" if done.returncode else (folder / "build.ninja").read_text()
    return done.returncode, " ".join(done.stderr.split()), plan


def after_project(folder, code):
    (folder / "pretend.cmake").write_text(code)
    return f"CMAKE_PROJECT_INCLUDE={folder}/pretend.cmake"


@pytest.mark.parametrize("compiler", ["/no/such/c++", "false"])
def test_without_a_working_compiler_nothing_is_built(tmp_path, compiler):
    status, said, plan = configure(tmp_path, CXX=compiler)
    assert status == 0 and "no working C++ compiler" in said and "_stgraph" not in plan
    assert configure(tmp_path, "STGRAPH_CUDA=ON", CXX=compiler)[0] != 0


def test_with_msvc_nothing_is_built(tmp_path):
    status, said, plan = configure(tmp_path, after_project(tmp_path, "set(MSVC ON)"))
    assert status == 0 and "GCC or Clang" in said and "_stgraph" not in plan


def test_without_python_headers_nothing_is_built(tmp_path):
    status, said, plan = configure(tmp_path, "CMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    assert status == 0 and "no Python headers" in said and "_stgraph" not in plan


def test_an_old_nvcc_is_skipped_unless_cuda_was_asked_for(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.5, V11.5.119'\n")
    nvcc.chmod(0o755)
    status, said, plan = configure(tmp_path, f"CMAKE_CUDA_COMPILER={nvcc}")
    assert status == 0 and "nvcc 11.5 is older than 11.8" in said
    assert "_stgraph_cpu" in plan and "_stgraph_cuda" not in plan
    status, said, _ = configure(tmp_path, "STGRAPH_CUDA=ON")
    assert status != 0 and "older than 11.8" in said


def test_macos_gets_no_second_openmp(tmp_path):
    pretend = after_project(tmp_path, "enable_language(CXX)\nset(APPLE ON)")
    status, _, plan = configure(tmp_path, pretend, "STGRAPH_CUDA=OFF")
    assert status == 0 and "_stgraph_cpu" in plan and "-fopenmp" not in plan
