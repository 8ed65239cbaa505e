# Each target sets up the environment that it needs. `.venv` never holds PyTorch; `.venv-peers` does.
PYTHON ?= python3

.PHONY: demo test test-peers test-newest test-libraries bench golden operators lint stubs

demo: .venv/demo.ready
	.venv/bin/evenflame demo $(ARGS)

test: .venv/test.ready
	.venv/bin/pytest -n auto --dist worksteal $(ARGS)

test-peers: .venv-peers/ready
	.venv-peers/bin/pytest -n auto --dist worksteal --peers -m peers $(ARGS)

test-newest: .venv-newest/ready
	.venv-newest/bin/pytest -n auto --dist worksteal tests/core tests/compiler tests/system/test_interrupts.py $(ARGS)

test-libraries: .venv-libraries/ready
	.venv-libraries/bin/pytest tests/linked $(ARGS)

bench: .venv-peers/ready
	.venv-peers/bin/pip install --quiet --no-compile -r benchmarks/requirements.txt
	.venv-peers/bin/python -m benchmarks $(ARGS)

golden: .venv/test.ready
	.venv/bin/python -m tests.operators.test_golden

operators: .venv-peers/ready
	.venv-peers/bin/python -m tests.opinfo --write $(ARGS)

lint: .venv/lint.ready
	.venv/bin/ruff check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python tools/generate_stubs.py --check

stubs: .venv/demo.ready
	.venv/bin/python tools/generate_stubs.py

.venv/demo.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/test.ready .venv/lint.ready: .venv/%.ready: .venv/demo.ready
	.venv/bin/pip install --quiet --editable '.[$*]'
	touch $@

.venv-peers/ready: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --no-compile --editable '.[test,peers]'
	# These ask for a PyTorch of their own.
	.venv-peers/bin/pip install --quiet --no-compile --no-deps torchvision==0.28.0 timm==1.0.32
	touch $@

# Generated code and the compiler's guards depend on the interpreter, so their tests also run on the newest one.
.venv-newest/ready: pyproject.toml
	"$$(.ci/newest-python)" -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --editable . pytest pytest-xdist hypothesis mpmath
	touch $@

# As a user installs them: after the link, with plain pip.
.venv-libraries/ready: pyproject.toml tests/linked/requirements.txt
	$(PYTHON) -m venv .venv-libraries
	.venv-libraries/bin/pip install --quiet --no-compile --editable .
	.venv-libraries/bin/evenflame link
	.venv-libraries/bin/pip install --quiet --no-compile -r tests/linked/requirements.txt
	touch $@
