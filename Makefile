PYTHON ?= $(shell command -v python || command -v python3)
TOX = .venv-tox/bin/tox

.PHONY: verify quick test test-cuda test-windows

# Verify this machine. Options go in ARGS, as in: make verify ARGS="--level install"
verify:
	@"$(PYTHON)" scripts/verify.py $(ARGS)

# The unit tests, which need no TensorFlow.
quick: $(TOX)
	$(TOX) run -e quick

# Test all of tfverify itself.
test: $(TOX)
	$(TOX) run -e lint,py

# The tests that need the CUDA wheels (3 GB to download); they run TensorFlow on a software GPU.
test-cuda: $(TOX)
	$(TOX) run -e cuda

# Windows TensorFlow and CUDA's DLLs under Wine; tests/windows/setup.sh says what it needs.
test-windows: $(TOX)
	$(TOX) run -e windows

$(TOX):
	"$(PYTHON)" -m venv .venv-tox
	.venv-tox/bin/python -m pip install --quiet tox tox-uv
