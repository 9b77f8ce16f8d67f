# FLYBRIDGE=PATH makes demo, interop, apps, dist, bench, eval and soak use that program instead of building one.
# ARGS goes to the script behind a target, as in: make interop ARGS='-k conformance'
# SETS is a directory of tool sets for bench and eval, as docs/eval.md describes them.

ARCH ?= $(shell uname -m)
ifdef FLYBRIDGE
override FLYBRIDGE := $(abspath $(FLYBRIDGE))
else
FLYBRIDGE := $(CURDIR)/target/$(ARCH)-unknown-linux-musl/release/flybridge
demo: FLYBRIDGE := $(CURDIR)/target/release/flybridge
demo: build
interop apps dist bench eval-bfcl eval-household eval-injections eval-kinds eval-offer eval-tasks soak: static
dist: static-valkey
endif
export FLYBRIDGE SETS

# The tests of the Valkey back end start redis-server.
TEST_FEATURES := $(if $(shell command -v redis-server),--features valkey)

.PHONY: build demo run test lint static static-valkey interop apps dist bench eval eval-bfcl eval-household eval-injections eval-kinds eval-offer eval-smollm3 eval-tasks soak fuzz

build:
	cargo build --release --locked --target-dir target

demo:
	scripts/demo

run: build
	target/release/flybridge $(ARGS)

test:
	cargo test --locked $(TEST_FEATURES) -- --test-threads=8 $(ARGS)

lint:
	cargo fmt --check
	cargo fmt --check --manifest-path benches/rig/Cargo.toml
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --lib --features valkey -- -D warnings
	cargo clippy --locked --all-targets --manifest-path benches/rig/Cargo.toml --target-dir target/rig -- -D warnings
	cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	scripts/lint

static:
	scripts/static $(ARCH)

static-valkey:
	scripts/static $(ARCH) valkey

interop:
	python=$$(scripts/pinned python) && "$$python/bin/pytest" tests/interop $(ARGS)

apps:
	python=$$(scripts/pinned python) && "$$python/bin/pytest" tests/interop/apps $(ARGS)

dist:
	scripts/dist $(ARCH)

bench:
	benches/run.py $(ARGS)

eval: eval-injections eval-bfcl eval-tasks $(if $(SETS),eval-kinds eval-household) eval-smollm3

eval-household:
	benches/eval/run.py --household $(SETS)/household.json --server llama-server --half unseen $(ARGS)

eval-smollm3:
	$(MAKE) eval-bfcl ARGS='--server smollm3 --limit 6 --sets simple_python multiple irrelevance'
	$(if $(SETS),$(MAKE) eval-household ARGS='--server smollm3 --only "^17"')

eval-bfcl:
	python=$$(scripts/pinned bfcl) && "$$python/bin/python" benches/eval/bfcl.py $(ARGS)

eval-offer:
	python=$$(scripts/pinned embeddings) && "$$python/bin/python" benches/eval/offer.py $(SETS) $(ARGS)

eval-injections:
	python=$$(scripts/pinned agentdojo) && "$$python/bin/python" benches/eval/injections.py

eval-kinds:
	benches/eval/tool_kinds.py $(SETS)/livemcpbench.json

eval-tasks:
	benches/eval/run.py $(ARGS)

soak:
	tests/soak/run.py $(ARGS)

fuzz:
	tests/fuzz/run $(ARGS)
