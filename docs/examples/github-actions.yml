# Copy to .github/workflows/. Start it by hand with "record" once, and commit the baseline from its
# artifact. Every other run is a gate. Settings, such as `match = "gpu"`, go in tfverify.toml.
name: GPU

on:
  pull_request:
  workflow_dispatch:
    inputs:
      record:
        description: Record a baseline instead of gating
        type: boolean

jobs:
  tfverify:
    runs-on: [self-hosted, gpu] # any runner with a GPU; it need not outlive the job
    env:
      TFVERIFY: git+https://example.com/tfverify.git # your copy of tfverify, or its wheel
      RECORD: ${{ inputs.record }}
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv-tfverify
          .venv-tfverify/bin/pip install --quiet "$TFVERIFY"
      - name: Verify
        run: |
          if [ "$RECORD" = true ]; then mode=--record-baseline; else mode=--baseline=baselines; fi
          # Exit status 11 is "inconclusive". The next attempt adds its samples to this one's.
          for attempt in 1 2 3; do
            status=0
            .venv-tfverify/bin/tfverify run --python python3 --baseline-dir baselines "$mode" \
              --report tfverify.json --html tfverify.html --markdown "$GITHUB_STEP_SUMMARY" || status=$?
            [ "$status" = 11 ] || break
            echo "Attempt $attempt was inconclusive."
            mode=--continue=tfverify.json
          done
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: tfverify
          path: |
            tfverify.json
            tfverify.html
            baselines
