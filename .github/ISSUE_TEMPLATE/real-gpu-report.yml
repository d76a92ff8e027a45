name: Report from a real GPU
description: Send one redacted report, whether the run passed or not.
title: "Report from a real GPU: "
body:
  - type: markdown
    attributes:
      value: |
        Run this on the machine. The file that it writes names no user, host or card's UUID.

        ```sh
        tfverify run --redact --report gpu-report.json
        ```
  - type: textarea
    id: report
    attributes:
      label: The report
      description: Drag gpu-report.json into this box.
    validations:
      required: true
  - type: dropdown
    id: health
    attributes:
      label: Does TensorFlow train well on this machine?
      description: Answer from your own experience, whatever tfverify said.
      options:
        - "Yes"
        - "No"
        - I do not know yet
    validations:
      required: true
  - type: textarea
    id: wrong
    attributes:
      label: What did tfverify get wrong, if anything?
  - type: checkboxes
    id: permission
    attributes:
      label: Permission
      options:
        - label: The report may be kept in tfverify's tests, under the project's licence.
          required: true
