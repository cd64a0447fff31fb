# Every target does the set-up that it needs.

PIP := .venv/bin/python -m pip
PYTEST := .venv/bin/python -m pytest -q
export PATH := $(CURDIR)/.venv/bin:$(PATH)
JOBS ?= $(shell nproc)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
WITH_TESTS ?= OFF
PREFIX ?= $(HOME)/.local

ifdef OFFLINE
export OFFLINE
export CMAKE_PREFIX_PATH := $(CURDIR)/build/offline/usr
OFFLINE_LIBRARIES := $(CURDIR)/build/offline/usr/lib/$(shell uname -m)-linux-gnu
# So that the command finds them outside make too, and they each other.
export LDFLAGS := -Wl,--disable-new-dtags,-rpath,$(OFFLINE_LIBRARIES)
export PIP_NO_INDEX := 1
endif

.PHONY: setup demo wheel install test lint format bench gpu-check gpu-tests offline-packages clean

setup: .venv/.ready
	@echo "Building voxfit; the first time takes a few minutes."
	$(PIP) install --quiet --no-build-isolation --no-deps --force-reinstall \
	  --config-settings=build-dir=build --config-settings=cmake.define.VOXFIT_TESTS=$(WITH_TESTS) .

demo: setup
	.venv/bin/voxfit demo

wheel: .venv/.ready
	$(PIP) wheel --quiet --no-build-isolation --no-deps --config-settings=build-dir=build --wheel-dir dist .

# The C++ library and its CMake package.
install: setup
	cmake --install build --component library --prefix "$(PREFIX)"

test bench gpu-tests lint: WITH_TESTS = ON

test: setup build/peers/.ready
	build/tests/cpp/voxfit_tests --gtest_brief=1
	$(PYTEST) -n $(JOBS)

bench: setup build/peers/.ready
	.venv/bin/python bench/run.py

lint: setup .venv/.lint-ready
	scripts/lint.sh

format: .venv/.lint-ready
	scripts/lint.sh format

# Needs no network: it takes the installed PyTorch, and the libraries in .offline/ if that exists.
gpu-check:
	$(MAKE) gpu-tests $(if $(wildcard .offline),OFFLINE=1)

gpu-tests: setup
	VOXFIT_TEST_DEVICE=cuda build/tests/cpp/voxfit_tests --gtest_brief=1
	VOXFIT_TEST_DEVICE=cuda $(PYTEST) -rs -n 8
	.venv/bin/python bench/run.py --device cuda

offline-packages:
	scripts/setup.sh download

clean:
	rm -rf build

.venv/.ready: scripts/setup.sh requirements/build.txt $(if $(OFFLINE),$(if $(wildcard build/offline),,always))
	PATH="$(subst $(CURDIR)/.venv/bin:,,$(PATH))" scripts/setup.sh
	touch $@

.venv/.lint-ready: requirements/lint.txt .venv/.ready
	$(PIP) install --quiet -r $<
	touch $@

build/peers/.ready: requirements/peers.txt requirements/peers-on-torch.txt .venv/.ready
	rm -rf build/peers
	$(PIP) install --quiet --no-compile --no-warn-conflicts --target build/peers -r requirements/peers.txt
	$(PIP) install --quiet --no-compile --no-deps --upgrade --target build/peers -r requirements/peers-on-torch.txt
	touch $@

always:
