name: toolcell
description: Run one step in a cell that can change only its working directory
inputs:
  run:
    description: The Bash script to run
    required: true
  working-directory:
    description: The folder in which the script starts, and which it may change
    default: .
  mode:
    description: A permission mode; in plan the folder is read-only
    default: ""
  settings:
    description: Trusted settings, as JSON or as a file's path from the workspace
    default: ""
  allow-domains:
    description: Hosts that the script may connect to, one a line
    default: ""
  deny:
    description: Deny rules such as Read(.env), one a line
    default: ""
  call-only:
    description: Rules that bind the script's own text and no process, or generated, one a line
    default: ""
  strict-rules:
    description: With true, every rule holds for every process, with no exemption
    default: "false"
  env:
    description: Names of variables to pass in, one a line
    default: ""
  secrets:
    description: Names of variables to pass in and redact from the output, one a line
    default: ""
  credentials:
    description: Variables to mask, as NAME=HOST,HOST, one a line. Only those hosts get the real value
    default: ""
  disk-mb:
    description: How many MiB the script may add to the disk
    default: ""
  release:
    description: The URL or path of a release's archive for this runner. Without it, toolcell is built, which needs Rust
    default: ""
  release-sha256:
    description: That archive's checksum, from the release's SHA256SUMS
    default: ""
runs:
  using: composite
  steps:
    - name: Install toolcell
      shell: bash
      env:
        TOOLCELL_INPUT_RELEASE: ${{ inputs.release }}
        TOOLCELL_INPUT_RELEASE_SHA256: ${{ inputs.release-sha256 }}
      run: '"$GITHUB_ACTION_PATH/ci/action/install"'
    - name: Run in a cell
      shell: bash
      # Inputs go through the environment, since an expression in a script would become code.
      env:
        TOOLCELL_INPUT_RUN: ${{ inputs.run }}
        TOOLCELL_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        TOOLCELL_INPUT_MODE: ${{ inputs.mode }}
        TOOLCELL_INPUT_SETTINGS: ${{ inputs.settings }}
        TOOLCELL_INPUT_ALLOW_DOMAINS: ${{ inputs.allow-domains }}
        TOOLCELL_INPUT_DENY: ${{ inputs.deny }}
        TOOLCELL_INPUT_CALL_ONLY: ${{ inputs.call-only }}
        TOOLCELL_INPUT_STRICT_RULES: ${{ inputs.strict-rules }}
        TOOLCELL_INPUT_ENV: ${{ inputs.env }}
        TOOLCELL_INPUT_SECRETS: ${{ inputs.secrets }}
        TOOLCELL_INPUT_CREDENTIALS: ${{ inputs.credentials }}
        TOOLCELL_INPUT_DISK_MB: ${{ inputs.disk-mb }}
      run: '"$GITHUB_ACTION_PATH/ci/action/step" "$RUNNER_TEMP/toolcell/bin/toolcell"'
