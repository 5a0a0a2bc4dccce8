name: hubsim drill
description: Rehearse failovers, crashes and upgrades on your Azure Event Hubs application, and fail the job unless it passes

inputs:
  command:
    description: The shell command that starts your consumer, unless the flags name it
    default: ""
  drill:
    description: A built-in drill, `all`, or a drill file
    default: all
  flags:
    description: More flags for `hubsim drill run`, one on each line, as in `--sink=./rows.sh`
    default: ""
  report:
    description: The directory for report.html, report.json and junit.xml
    default: hubsim-report

runs:
  using: composite
  steps:
    - run: '"$GITHUB_ACTION_PATH/.github/drill"'
      shell: bash
      env:
        DRILL_COMMAND: ${{ inputs.command }}
        DRILL_NAME: ${{ inputs.drill }}
        DRILL_FLAGS: ${{ inputs.flags }}
        DRILL_REPORT: ${{ inputs.report }}
        DRILL_REPOSITORY: ${{ github.action_repository }}
        DRILL_REF: ${{ github.action_ref }}
