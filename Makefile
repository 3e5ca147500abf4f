.PHONY: run build plugin packages image image-rocm image-provider demo dashboards test test-lab lint licences bench-baseline bench-commands bench-cost bench-rdma bench-gaps bench-fabric bench-fleet bench-prolog soak build-tools monitoring-tools

PYTHON = target/tools/python/bin
IMAGE ?= linkpulse:0.2.0
ENGINE ?= podman
# Tests spend much of their time waiting, so there is one more than there are cores.
TEST_THREADS ?= $(shell expr $$(nproc) + 1)
ARCHITECTURE := $(shell uname -m)
PLUGIN = target/$(ARCHITECTURE)-unknown-linux-gnu/release/libnccl_profiler_linkpulse.so

## Builds the exporter and runs it. Flags go in ARGS.
run: build
	target/release/linkpulse $(ARGS)

build: build-tools
	cargo build --release --locked

## NCCL's plugin for jobs, for glibc 2.28 or later, in target/ARCHITECTURE-unknown-linux-gnu/release.
plugin: build-tools target/tools/zig/bin/cargo-zigbuild
	packaging/zigbuild $(ARCHITECTURE) 2.28 -p linkpulse-plugin

## A tarball and a .deb in target/packages, for glibc 2.28 or later: for this machine, and for aarch64 unless ALSO_FOR is empty.
packages: build-tools target/tools/zig/bin/cargo-zigbuild
	packaging/build

## ENGINE may also be docker or buildah. Its flags go in ARGS.
image: build plugin
	$(ENGINE) build --file helm/Containerfile --build-arg PLUGIN=$(PLUGIN) --tag $(IMAGE) $(ARGS) .

image-rocm: build
	$(ENGINE) build --file helm/Containerfile.rocm --tag $(IMAGE)-rocm $(ARGS) .

## IMAGE with the verbs provider whose .deb files are in the directory PROVIDER, as IMAGE-provider.
image-provider:
	$(ENGINE) build --file helm/Containerfile.provider --build-arg BASE=$(IMAGE) --tag $(IMAGE)-provider $(ARGS) $(PROVIDER)

## A simulated node loses some NVLinks, and a real Prometheus alerts. Then the same slows a watched job.
demo: build-tools monitoring-tools
	cargo test --workspace --locked --test demo

dashboards: $(PYTHON)/ruff
	$(PYTHON)/python -B grafana/source/generate.py grafana

## Unit tests, and the simulated node with a real Prometheus and Alertmanager. Then the tutorial.
test: build-tools monitoring-tools
	@tests/tools/install openmpi-bin python3 curl jq
	cargo test --workspace --locked -- --include-ignored --test-threads=$(TEST_THREADS)
	tests/tutorial/run target/debug

# Takes `--test TARGET`, and runs that target in a QEMU guest.
IN_GUEST = cargo test --workspace --locked \
	--config "target.'cfg(all())'.runner = '$(CURDIR)/tests/lab/vm'"

## The bindings against the vendors' headers; the chart on a real control plane and kubelet, a real Slurm, the image, the packages (Arm's under QEMU), a browser; and the packaged binary on a real kernel in QEMU.
test-lab: packages monitoring-tools
	tests/lab/prepare-fleet
	tests/lab/prepare-headers
	tests/lab/prepare-arm
	cargo test --workspace --locked --lib --features linkpulse-core/lab-tests,linkpulse-plugin/lab-tests -- --ignored --test-threads=1
	cargo test --workspace --locked --test lab_host -- --test-threads=3
	tests/lab/prepare
	$(IN_GUEST) --test lab_guest -- --test-threads=1

## `--all-targets` leaves out the targets with `test = false`, so clippy runs again on every test target.
lint: build-tools $(PYTHON)/ruff
	tests/tools/unpack shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo clippy --workspace --test '*' --all-features --locked -- -D warnings
	cargo clippy -p linkpulse --no-default-features --locked -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --locked -p linkpulse-core
	git grep -lE '^#(!/usr/bin/env bash|!/bin/sh| shellcheck shell=)' -- ':!*.md' | xargs target/tools/usr/bin/shellcheck
	$(PYTHON)/ruff check
	$(PYTHON)/ruff format --check
	$(PYTHON)/mypy --strict --cache-dir target/mypy grafana/source tests/compat
	mkdir -p target/dashboards && $(PYTHON)/python -B grafana/source/generate.py target/dashboards
	diff --exclude=source grafana target/dashboards

## The dependencies' licences and sources. cargo-deny comes from conda-forge.
licences: target/tools/deny/bin/cargo-deny
	$< --locked check licenses sources

target/tools/deny/bin/cargo-deny:
	micromamba create --quiet --yes --prefix target/tools/deny --override-channels --channel conda-forge cargo-deny=0.19

# Takes the whole name of one of the library's benchmarks.
CORE_BENCHMARK = cargo test --release --locked -p linkpulse-core --lib --features linkpulse-core/benchmarks \
	-- --ignored --nocapture --exact

## The baseline rules against thousands of simulated node-months.
bench-baseline: build-tools
	$(CORE_BENCHMARK) simulations::baselines::full

## The exporter's memory, scrape time and CPU beside node_exporter's, and from 8 GPUs to 80.
PEER ?= $(CURDIR)/target/tools/usr/bin/prometheus-node-exporter
bench-cost: build-tools monitoring-tools
	PEER=$(PEER) cargo test --release --locked -p linkpulse --test bench_cost -- --nocapture

## `import` on 100 MB of rows, and `fleet` on 1,000 nodes.
bench-commands: build-tools
	cargo test --release --locked -p linkpulse --test bench_commands -- --nocapture --test-threads=1

## Months of jobs replayed through the scheduler, unwatched and watched.
bench-gaps: build-tools
	$(CORE_BENCHMARK) simulations::job_replay::full simulations::watched_replay::full

## The peer choice and the blame among peers, on fleets of 1,000 simulated nodes.
bench-fabric: build-tools
	$(CORE_BENCHMARK) simulations::fabric::large_fleet::full

## The rules and the fleet dashboard on 1,000 nodes' series.
bench-fleet: build-tools monitoring-tools
	cargo test --workspace --locked --test bench_fleet -- --nocapture

## 10,000 probe runs and 100,000 scrapes on the simulated node.
soak: build-tools
	cargo test --release --locked -p linkpulse --test soak -- --nocapture

## rdma_loopback and bench rdma beside ib_write_bw, on Soft-RoCE in the guest.
bench-rdma: packages
	tests/lab/prepare
	$(IN_GUEST) --test bench_rdma -- --nocapture --test-threads=1

## The packaged prolog on a healthy node of the lab's Slurm, beside `scontrol ping`.
bench-prolog: packages
	tests/lab/prepare-fleet
	cargo test --workspace --locked --test lab_host -- --ignored --nocapture time_of_a_healthy_prolog

build-tools:
	@tests/tools/install gcc g++ libc6-dev cmake libclang-dev

monitoring-tools:
	@tests/tools/unpack prometheus prometheus-alertmanager prometheus-node-exporter victoria-metrics

$(PYTHON)/ruff: tests/tools/requirements.txt
	tests/tools/install python3-venv
	python3 -m venv target/tools/python
	$(PYTHON)/pip install -q -r $<
	touch $@

target/tools/zig/bin/cargo-zigbuild: packaging/requirements.txt
	tests/tools/install python3-venv
	python3 -m venv target/tools/zig
	target/tools/zig/bin/pip install -q -r $<
	touch $@
