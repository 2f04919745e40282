PYTHON ?= python3
# rlox has no wheel for a later one.
PEERS_PYTHON ?= python3.13
BIN := .venv/bin
PEERS := .venv-peers/bin
PARALLEL := -n auto --maxprocesses 4 --dist worksteal

# dm_control asks for labmaze, which has no wheel either. The control suite does without it.
install_dm_control = $(1)/pip install --quiet dm-env glfw lxml protobuf pyopengl pyparsing requests scipy setuptools tqdm && \
	$(1)/pip install --quiet --no-deps dm_control==$(2)

# Tests start hundreds of Pythons, and each would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-quick test-oldest test-envs lint docs bench bench-gpu results

demo: .venv/core
	$(BIN)/policygrad train vpg CartPole-v1 --total-timesteps 1e6 --eval-every 25000 --eval-episodes 20 --target-score 500
	@echo "To use the policygrad command yourself, run: source .venv/bin/activate"

test: .venv/dev
	$(BIN)/pytest -q $(PARALLEL)

test-all: .venv/dev .venv-envs/ready
	$(BIN)/pytest -q $(PARALLEL) --all
	.venv-envs/bin/pytest -q $(PARALLEL) --all tests/libraries

test-quick: .venv/dev
	$(BIN)/pytest -q $(PARALLEL) -m quick

# The lowest version of each library that pyproject.toml allows.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -q --all tests/integration/test_oldest_versions.py

# Other libraries' envs, whose pins conflict with those of the dev extra.
test-envs: .venv-envs/ready
	.venv-envs/bin/pytest -q $(PARALLEL) tests/libraries

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/check_style.py
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/docs
	$(BIN)/mkdocs build

bench: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/speed.py --peers-python $(PEERS)/python
	$(BIN)/python benchmarks/startup.py --peers-python $(PEERS)/python

results: .venv/dev .venv-peers/ready
	$(BIN)/pip install --quiet --requirement benchmarks/suite.txt
	$(PEERS)/pip install --quiet --requirement benchmarks/suite.txt
	$(call install_dm_control,$(BIN),1.0.54)
	$(call install_dm_control,$(PEERS),1.0.54)
	$(BIN)/python benchmarks/results.py --peers-python $(PEERS)/python

# Two more venvs, since each library needs its own gymnax, and that caps JAX and Gymnasium.
bench-gpu:
	$(PYTHON) -m venv .venv-gpu
	$(PYTHON) -m venv .venv-gpu-peers
	.venv-gpu/bin/pip install --quiet --editable ".[cuda,mujoco]" "gymnax==1.1.*" brax==0.14.2 mujoco==3.11.0 mujoco-mjx==3.11.0
	.venv-gpu-peers/bin/pip install --quiet "jax[cuda12]==0.11.2" rejax==0.1.3 gymnax==0.0.9
	.venv-gpu/bin/python benchmarks/gpu.py --peers-python .venv-gpu-peers/bin/python

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[plot,video]"
	touch $@

.venv/docs: .venv/core
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

# Box2D has no wheel for Python 3.14, and its build needs SWIG on the PATH.
.venv/dev: .venv/core
	$(BIN)/pip install --quiet setuptools swig
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation box2d-py
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n 's/^.*"\([A-Za-z_-][A-Za-z_-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-oldest/pins.txt
	.venv-oldest/bin/pip install --quiet --no-compile --constraint .venv-oldest/pins.txt --editable ".[onnx,plot,video]" pytest hypothesis
	touch $@

# Craftax asks for pygame, which has no wheel for Python 3.14. pygame-ce takes its place.
.venv-envs/ready: pyproject.toml tests/libraries/requirements.txt
	$(PYTHON) -m venv .venv-envs
	.venv-envs/bin/pip install --quiet --no-compile --editable . --requirement tests/libraries/requirements.txt
	$(call install_dm_control,.venv-envs/bin,1.0.44)
	.venv-envs/bin/pip install --quiet --no-deps craftax==1.6.1
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PEERS_PYTHON) -m venv --clear .venv-peers
	$(PEERS)/pip install --quiet --requirement benchmarks/peers.txt
	touch $@
