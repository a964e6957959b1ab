name: optconform
description: Fails the job when your training maths changes. Run it after your dependencies are installed.

inputs:
  targets:
    description: What to check, one target a line. By default, the baseline's targets.
    default: ""
  baseline:
    description: The baseline that you committed.
    default: optconform-baseline.json
  requirements:
    description: Releases to try in place of the installed ones, one a line, as for --with.
    default: ""
  python:
    description: The Python to measure. By default, the job's active environment.
    default: ""
  working-directory:
    description: The folder to run in.
    default: .
  artifact:
    description: The name of the artifact with the report. Give each job of a matrix its own.
    default: optconform

outputs:
  report:
    description: The folder with report.html, summary.md, junit.xml and results.json.
    value: ${{ steps.check.outputs.report }}

runs:
  using: composite
  steps:
    # optconform gets a Python and an environment of its own, so that the job's stay as they are.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false
    - id: install
      shell: bash
      env:
        TOOL_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        tool=$(mktemp -d "$RUNNER_TEMP/optconform.XXXXXX")
        if [ "$RUNNER_OS" = Windows ]; then bin="$tool/Scripts"; else bin="$tool/bin"; fi
        "$TOOL_PYTHON" -m venv "$tool"
        # The job's constraints and hashes are for its own packages.
        env -u PIP_CONSTRAINT -u PIP_REQUIRE_HASHES "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "program=$bin/optconform" >> "$GITHUB_OUTPUT"
    - id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        INPUT_TARGETS: ${{ inputs.targets }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_REQUIREMENTS: ${{ inputs.requirements }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        arguments=(check --baseline "$INPUT_BASELINE")
        while read -r line; do
          if [ -n "$line" ]; then arguments+=("$line"); fi
        done <<< "$INPUT_TARGETS"
        while read -r line; do
          if [ -n "$line" ]; then arguments+=(--with "$line"); fi
        done <<< "$INPUT_REQUIREMENTS"
        if [ -n "$INPUT_PYTHON" ]; then arguments+=(--python "$INPUT_PYTHON"); fi
        status=0
        "$PROGRAM" "${arguments[@]}" || status=$?
        if [ -f optconform-out/summary.md ]; then cat optconform-out/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
        if [ "$RUNNER_OS" = Windows ]; then here=$(pwd -W); else here=$PWD; fi
        echo "report=$here/optconform-out" >> "$GITHUB_OUTPUT"
        exit "$status"
    - uses: actions/upload-artifact@v6
      if: ${{ !cancelled() && steps.check.outputs.report != '' }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.check.outputs.report }}
