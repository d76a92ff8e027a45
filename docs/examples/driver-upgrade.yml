# Run it with "record", upgrade the driver and reboot the runner, then run it with "gate".
name: Driver upgrade

on:
  workflow_dispatch:
    inputs:
      step:
        description: record before the upgrade, gate after it
        type: choice
        options: [record, gate]

concurrency: tfverify

jobs:
  verify:
    runs-on: [self-hosted, linux]
    env:
      CHECKED: /srv/env # the environment with your TensorFlow
      STEP: ${{ inputs.step }}
    steps:
      - name: Check out tfverify
        uses: actions/checkout@v4
        with:
          clean: false # keeps reports/baselines on the runner
      - name: Run
        run: |
          rm -f report.json
          python3 -m venv .venv-tox
          .venv-tox/bin/pip install tox tox-uv
          .venv-tox/bin/tox run -e "$STEP" -- --python "$CHECKED" --report report.json
      - name: Summarise
        if: always()
        run: .tox/"$STEP"/bin/tfverify show report.json --html report.html --markdown - >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: tfverify
          path: report.*
