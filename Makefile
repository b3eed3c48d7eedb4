# Each target does its own set-up, in .venv. Missing Debian packages are installed through sudo,
# or named if that cannot be done. PYTHON=... chooses the interpreter.

ifneq ($(shell uname -s),Linux)
$(error pydrv runs on Linux only. On macOS and Windows, use the container in docs/install.md)
endif

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# With the default shell, older makes look simple commands up in the PATH it was started with.
SHELL = /bin/bash

TEST_PACKAGES = bird2 chromium dpdk-dev dpdk-doc ethtool git iproute2 iptables iputils-ping \
	nftables pkgconf strace tcpdump traceroute tshark
CYTHON := $(shell find cython_fast -name '*.pyx' -o -name '*.pxd')
COMPILED := pyproject.toml setup.py $(CYTHON) $(shell find cython_fast -name '*.h')
# Tests that share a guest stay in one worker, so that it boots once.
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadgroup
QUICK = -m "not lab and not slow"
# For `pythons`, `wheels` and `test-wheels`: names on the PATH, or paths. `lowest` takes the first.
PYTHONS = python3.11 python3.12 python3.13 python3.14

.PHONY: demo test lint quick lab asan pythons lowest wheels test-wheels arm64 clean
.PHONY: test-packages always
.NOTPARALLEL:

demo: .venv/installed
	pydrv demo

test: lint quick lab
	$(PYTEST) -m "lab or slow" --durations 15

lint: .venv/installed-dev
	ruff check .
	ruff format --check .
	cython-lint $(CYTHON) $(wildcard examples/*.pyx tools/*/*.pyx)
	mypy

quick: .venv/installed-dev test-packages
	$(PYTEST) $(QUICK)

lab: .venv/installed
	@tools/install-packages debian-archive-keyring mmdebstrap
	if [ "$$(uname -m)" = x86_64 ]; then pydrv lab build; fi

# The instrumented package is imported first (-p), before pytest puts the checkout on the path.
ASAN = $(CURDIR)/build/asan/lib
asan: .venv/installed-dev test-packages
	CFLAGS="-fsanitize=address -fno-omit-frame-pointer" LDFLAGS=-fsanitize=address \
		python setup.py --quiet build --build-base build/asan --build-lib "$(ASAN)"
	LD_PRELOAD=$$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
		PYTHONMALLOC=malloc PYTHONSAFEPATH=1 PYTHONPATH="$(ASAN):$(CURDIR)" \
		$(PYTEST) -p pydrv -o pythonpath= --capture=sys $(QUICK)

# These take too long for `make test`. Each works on a copy of the checkout, under build/.
# `pythons` adds the slow tests, since handlers are compiled from bytecode, which Python changes.
pythons: .venv/installed-platforms test-packages
	set -e; for python in $(PYTHONS); do tools/test-python newest $$python -m "not lab"; done

lowest: .venv/installed-platforms test-packages
	tools/test-python lowest $(firstword $(PYTHONS)) $(QUICK)

wheels: .venv/installed-platforms
	set -e; for python in $(PYTHONS); do tools/build-wheel $$python; done

test-wheels: wheels test-packages
	set -e; for python in $(PYTHONS); do tools/test-python wheel $$python $(QUICK); done

arm64: .venv/installed-platforms test-packages
	@tools/install-packages debian-archive-keyring gcc-aarch64-linux-gnu mmdebstrap
	tools/test-arm64 $(QUICK) --timeout 3600

clean:
	rm -rf .venv build dist *.egg-info
	find cython_fast \( -name '*.so' -o -name '*.bc' \) -delete

test-packages:
	@tools/install-packages $(TEST_PACKAGES)

# Checked every time, but written only when .venv has to be made anew.
.venv/pyvenv.cfg: always
	@tools/make-venv "$(PYTHON)"

.venv/installed: $(COMPILED) .venv/pyvenv.cfg
	@echo "Installing pydrv into .venv and compiling it, which takes a minute or two"
	.venv/bin/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: $(COMPILED) .venv/pyvenv.cfg
	@echo "Installing pydrv and its test tools into .venv, which takes a few minutes"
	.venv/bin/pip install --quiet --editable ".[dev]"
	@touch $@ .venv/installed

.venv/installed-platforms: .venv/installed-dev
	.venv/bin/pip install --quiet auditwheel patchelf uv
	@touch $@
