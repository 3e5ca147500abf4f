.PHONY: run build test test-lab lint bench-baseline bench-rdma bench-gaps soak build-tools

## Builds the exporter and runs it. Flags go in ARGS.
run: build
	target/release/linkpulse $(ARGS)

build: build-tools
	cargo build --release --locked

## Unit tests, and the simulated node with a real Prometheus and Alertmanager.
test: build-tools
	tests/tools/unpack prometheus prometheus-alertmanager prometheus-node-exporter
	cargo test --workspace --locked -- --include-ignored --skip ::full --skip real_gpu

IN_GUEST = cargo test --release --locked -p linkpulse --test lab \
	--config "target.'cfg(all())'.runner = '$(CURDIR)/tests/lab/vm'" -- --test-threads=1

## The release binary on a real kernel, in a QEMU guest.
test-lab: build-tools
	tests/lab/prepare
	$(IN_GUEST)

lint: build-tools target/tools/python/bin/ruff
	tests/tools/unpack shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy -p linkpulse --no-default-features --locked -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --locked -p linkpulse-core
	git grep -lE '^#!/(usr/bin/env bash|bin/sh)' | xargs target/tools/usr/bin/shellcheck
	target/tools/python/bin/ruff check
	target/tools/python/bin/ruff format --check

## The baseline rules against thousands of simulated node-months.
bench-baseline: build-tools
	cargo test --release --locked -p linkpulse-core --lib simulation::full -- --ignored --nocapture

## Months of jobs replayed through the scheduler.
bench-gaps: build-tools
	cargo test --release --locked -p linkpulse-core --lib replay::full -- --ignored --nocapture

## 10,000 probe runs and 100,000 scrapes on the simulated node.
soak: build-tools
	cargo test --release --locked -p linkpulse --test e2e full_soak -- --ignored --nocapture

## rdma_loopback beside ib_write_bw, on Soft-RoCE in the guest.
bench-rdma: build-tools
	tests/lab/prepare
	$(IN_GUEST) --ignored --nocapture beside_ib_write_bw

build-tools:
	@tests/tools/install gcc g++ libc6-dev cmake libclang-dev

target/tools/python/bin/ruff:
	tests/tools/install python3-venv
	python3 -m venv target/tools/python
	target/tools/python/bin/pip install -q ruff==0.17.8
