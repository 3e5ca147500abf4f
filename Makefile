.PHONY: run build test lint bench-baseline build-tools

## Builds the exporter and runs it. Flags go in ARGS.
run: build
	target/release/linkpulse $(ARGS)

build: build-tools
	cargo build --release --locked

## Unit tests, and the simulated node with a real Prometheus and Alertmanager.
test: build-tools
	tests/tools/unpack prometheus prometheus-alertmanager
	cargo test --workspace --locked -- --include-ignored --skip simulation::full

lint: build-tools target/tools/python/bin/ruff
	tests/tools/unpack shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --locked -p linkpulse-core
	git grep -lE '^#!/(usr/bin/env bash|bin/sh)' | xargs target/tools/usr/bin/shellcheck
	target/tools/python/bin/ruff check
	target/tools/python/bin/ruff format --check

## The baseline rules against thousands of simulated node-months.
bench-baseline: build-tools
	cargo test --release --locked -p linkpulse-core --lib simulation::full -- --ignored --nocapture

build-tools:
	@tests/tools/install gcc libc6-dev

target/tools/python/bin/ruff:
	tests/tools/install python3-venv
	python3 -m venv target/tools/python
	target/tools/python/bin/pip install -q ruff==0.17.8
