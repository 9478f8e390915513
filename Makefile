# A thin front to CMake. Each target first installs what it needs and lacks. `make help` lists them.

PREFIX ?= /usr/local
BUILD := build
VENV ?= .venv
PYTHON ?= python3
WERROR ?= OFF
SLOW ?= OFF
CORES := $(shell scripts/count-cores)
RANKS ?= $(CORES)
# Many tests mostly wait for a timeout, so ctest runs more of them at once than there are cores.
TEST_JOBS ?= $(shell echo $$(($(CORES) + 1)))
# Runs a command in a virtual machine that has a software RDMA device. On a machine with a real one, set it to nothing.
RDMA_GUEST ?= ../shared/rdma-guest
LONG ?= repeats simulation mutations agreement faults cuda soak rdma fuzz upstream installs frameworks

# VENV gets its bytecode on first use. Without that, every import of PyTorch takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

FLAVOURS := release address thread
folder.release = $(BUILD)
folder.address = $(BUILD)/address
folder.thread = $(BUILD)/thread
sanitize.address := address,undefined
sanitize.thread := thread
# Sanitized code compiles twice as fast at -O1 as at -O3. Sanitizers make gcc's flow analysis raise false alarms, so
# those warnings are errors only in the release build. The last flag is for clang, which compiles the fuzzers.
flow_warnings := maybe-uninitialized format-truncation format-overflow stringop-overflow stringop-truncation
flags.address := -DCMAKE_C_FLAGS_RELEASE="-O1 -DNDEBUG $(flow_warnings:%=-Wno-error=%) -Wno-unknown-warning-option"
flags.thread := $(flags.address)

include tests/shares.mk

# $(call configure,FOLDER,FLAGS)
configure = CMAKE_GENERATOR=Ninja cmake -S . -B $(1) --log-level=WARNING -DPLAIT_WERROR=$(WERROR) \
            -DCMAKE_INSTALL_LIBDIR=lib $(2)
compile = cmake --build $(1) --parallel $(CORES)
python = $(VENV)/bin/python
# $(call any_of,WORDS) is a regular expression that matches any of the words.
any_of = '^($(subst $() ,|,$(strip $(1))))$$'
unless_slow = $(if $(filter OFF,$(SLOW)),$(1))
ctest = ctest --parallel $(TEST_JOBS) --output-on-failure --no-tests=error --timeout 600
# $(call pytest,NAME_OF_RESULTS,ARGUMENTS)
pytest = PLAIT_TEST_BUILD="$$(realpath $(BUILD))" $(python) -m pytest --junit-xml $(BUILD)/results/$(1).xml $(2) \
         $(call unless_slow,$(addprefix --deselect=,$(slow.python))) $(PYTEST_FLAGS)
# A make that runs beside others must not redo the prerequisites that they share.
done = $(addprefix --assume-old=,$^)
c_files = $(shell find include src tools tests bench python examples -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.inc')
SETUPS := $(addprefix setup-,build test python launchers lint)

.NOTPARALLEL:
.PHONY: all run install test test-quick test-python test-torch test-programs $(addprefix long-,$(LONG)) \
        lint lint-format lint-c lint-python lint-types lint-layers format abi bench \
        test-long test-installs test-upstream test-frameworks test-gpu gpu-bundle venv package wheel clean help \
        $(SETUPS) $(FLAVOURS:%=build-%) $(FLAVOURS:%=test-%)

all: setup-build ## build the library and the plait command in BUILD
	$(call configure,$(BUILD),-DPLAIT_TESTS=OFF)
	$(call compile,$(BUILD))

run: all ## run a checked all-reduce sweep on RANKS ranks (default: one a core)
	$(BUILD)/bin/plait bench allreduce --ranks $(RANKS)

install: all ## install in PREFIX, below DESTDIR if that is set
	cmake --install $(BUILD) --prefix "$(patsubst ~%,$(HOME)%,$(PREFIX))"

test: build-release venv setup-launchers ## run the tests; parts: test-release, test-address, test-thread, test-python
	+@scripts/make-together "c $(done) $(FLAVOURS:%=test-%)" "python $(done) test-python"

test-quick: build-release lint-layers ## run the quickest C tests, for the edit loop
	$(ctest) --test-dir $(BUILD) --tests-regex $(call any_of,$(quick)) $(CTEST_FLAGS)

$(FLAVOURS:%=build-%): build-%: setup-build setup-test
	$(call configure,$(folder.$*),-DPLAIT_TESTS=ON -DPLAIT_SANITIZE=$(sanitize.$*) $(flags.$*))
	$(call compile,$(folder.$*))

$(FLAVOURS:%=test-%): test-%: build-%
	$(ctest) --test-dir $(folder.$*) $(call unless_slow,--exclude-regex $(call any_of,$(slow.$*))) \
	  --output-junit "$$(realpath $(BUILD))/results/$*.xml" $(CTEST_FLAGS)

test-python: build-release package setup-launchers
	+@scripts/make-together "torch $(done) test-torch" "programs $(done) test-programs"

test-torch: build-release package
	$(call pytest,torch,tests/torch)

test-programs: build-release package setup-launchers
	$(call pytest,programs,--ignore=tests/torch --ignore=tests/frameworks)

lint: lint-format lint-layers lint-python lint-types lint-c ## check format, layers, Python, its types, and C and C++

lint-format: setup-lint
	@clang-format --dry-run --Werror $(c_files)

lint-layers: setup-python
	$(PYTHON) scripts/check_layers.py

lint-python: venv
	$(python) -m ruff check
	$(python) -m ruff format --check

lint-types: venv
	$(python) -m mypy

lint-c: setup-build setup-test setup-lint venv
	$(call configure,$(BUILD)/lint,-DPLAIT_TESTS=ON -DSKBUILD=ON -DPython_EXECUTABLE="$$(realpath -s $(python))")
	@scripts/tidy $(BUILD)/lint $(c_files)

format: setup-lint venv ## format all C, C++ and Python
	@clang-format -i $(c_files)
	$(python) -m ruff check --quiet --select I --fix
	$(python) -m ruff format

abi: setup-build setup-test setup-python ## for a release: store the binary interface, to which the tests hold later ones
	$(PYTHON) scripts/abi.py --renew

bench: all package ## compare with other libraries, and rewrite docs/performance.md; BENCH_FLAGS=--help lists the choices
	$(python) -m bench --build $(BUILD) $(BENCH_FLAGS)

test-long: $(addprefix long-,$(LONG)) ## run the long forms that LONG lists, for hours

long-repeats:
	PLAIT_TEST_LONG=1 $(MAKE) test SLOW=ON
long-upstream: test-upstream
long-installs: test-installs
long-frameworks: test-frameworks
long-rdma: build-release
	$(RDMA_GUEST) env $(if $(RDMA_GUEST),PLAIT_TEST_SLOWDOWN=10) tests/rdma/run $(BUILD)
long-fuzz: build-address
	cmake --build $(folder.address) --target $@
$(addprefix long-,simulation mutations agreement faults cuda soak): build-release
	cmake --build $(BUILD) --target $@

test-installs: build-release venv wheel ## install in three ways for each of TORCH_VERSIONS (default: six), and test there
	PLAIT_TEST_BUILD="$$(realpath $(BUILD))" scripts/check-installs $(python) $(BUILD)/installs $(TORCH_VERSIONS)

test-upstream: package ## run PyTorch's own distributed tests on Gloo and on plait, and compare
	$(python) tests/torch/upstream/compare.py

# DeepSpeed stays out of VENV, since Transformers and Accelerate take other paths once they can import it.
test-frameworks: build-release package ## run the recipes of docs/frameworks.md
	$(python) -m pip install --quiet --upgrade --no-deps --no-build-isolation --target $(BUILD)/deepspeed \
	  deepspeed einops hjson msgpack ninja py-cpuinfo
	PYTHONPATH=$(BUILD)/deepspeed $(call pytest,frameworks,tests/frameworks)

test-gpu: setup-build setup-test venv ## test and time CUDA buffers on this machine's GPU
	PYTHON=$(python) gpu/run

gpu-bundle: setup-build ## pack all that test-gpu needs on an offline machine into BUILD/plait-gpu.tar.xz
	PYTHON=$(PYTHON) gpu/bundle --mpi $(BUILD)/plait-gpu.tar.xz

venv: setup-python ## make or complete the Python environment VENV
	@$(python) -m pip --version >/dev/null 2>&1 || \
	  { echo "Making $(VENV). With PyTorch it takes some minutes and 6 GB."; $(PYTHON) -m venv $(VENV); }
	$(python) -m pip install --quiet --no-compile --requirement scripts/requirements.txt

package: setup-build venv ## install the Python package in VENV, by way of an sdist
	rm -rf $(BUILD)/dist
	$(python) -m build --quiet --sdist --no-isolation --outdir $(BUILD)/dist
	$(python) -m pip install --quiet --force-reinstall --no-deps --no-cache-dir \
	  --config-settings cmake.define.PLAIT_WERROR=$(WERROR) $(BUILD)/dist/*.tar.gz

wheel: setup-python ## build the manylinux wheel in dist; WHEEL_FLAGS=--help lists the choices
	PYTHONPATH=python $(PYTHON) scripts/build_wheel.py --work $(BUILD)/wheel --jobs $(CORES) $(WHEEL_FLAGS)

$(SETUPS): setup-%:
	@scripts/install-packages $*

clean: ## remove BUILD
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 15
